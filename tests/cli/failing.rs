//! One rank goes wrong inside the library, in each mode.

use crate::sandbox::{Expect, MODES, Sandbox, assert_holds, roles};

/// Checks that only the faulty case fails, with rank 1 among its causes.
fn strike(fault: &str, mode: &str, code: i32, status: &str) -> (String, serde_json::Value) {
    let sandbox = Sandbox::new();
    let flags = format!("--mode {mode} --timeout 2s --startup-timeout 6s --investigate-for 0");
    let text = sandbox.faulty(fault, &flags).exits(code);
    assert_eq!(sandbox.statuses(), ["success", status, "success"], "{text}");
    assert_eq!(sandbox.processes(), [0u32; 0]);
    let case = sandbox.events("case").swap_remove(1);
    assert_eq!(roles(&case)[1], "cause", "{text}");
    (text, case)
}

#[test]
fn a_wrong_element_is_named() {
    for mode in MODES {
        let (text, case) = strike("wrong", mode, 1, "fail");
        assert_holds(&text, &["rank 1: TEST_FAIL: 1 of 384", "index 7: expected ", ", actual "]);
        assert_eq!(roles(&case).iter().filter(|role| **role == "cause").count(), 1);
        assert_eq!(case["code"], "TEST_FAIL");
    }
}

#[test]
fn a_stuck_rank_is_told_from_those_that_wait_for_it() {
    for mode in MODES {
        let (text, case) = strike("stuck", mode, 2, "timeout");
        assert_holds(
            &text,
            &["rank 1: TEST_TIMEOUT: hung for", "inside ncclAllReduce", "rank 1 never arrived"],
        );
        assert_eq!(roles(&case), ["cancelled", "cause", "cancelled"]);
    }
}

#[test]
fn a_crashed_rank_has_its_signal() {
    for mode in MODES {
        let (text, case) = strike("crash", mode, 1, "fail");
        assert_holds(&text, &["rank 1: TEST_FAIL: crashed with signal 11 (SIGSEGV)"]);
        assert_eq!(roles(&case), ["cancelled", "cause", "cancelled"]);
    }
}

#[test]
fn a_library_error_has_its_call_code_and_message() {
    for mode in MODES {
        let (text, case) = strike("error", mode, 1, "fail");
        assert_holds(&text, &["rank 1: TEST_FAIL: ncclAllReduce returned 3: internal error"]);
        assert_eq!(roles(&case), ["cancelled", "cause", "cancelled"]);
    }
}

#[test]
fn a_rank_that_skips_its_call_fails_at_once() {
    for mode in ["threads", "processes"] {
        let (text, case) = strike("skip", mode, 1, "fail");
        assert_holds(&text, &["384 of 384", "never written"]);
        assert_eq!(roles(&case), ["cancelled", "cause", "cancelled"]);
    }
}

#[test]
fn a_refused_call_on_one_rank_fails_that_case_only() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: all_reduce, counts: [384, 500], graph: both, ranks: 1, modes: single}]}",
    );
    assert_holds(&sandbox.faulty("refuse", "").exits(1), &["ncclAllReduce returned 4"]);
    for case in sandbox.events("case") {
        assert_eq!(
            case["status"] == "fail",
            case["id"].as_str().unwrap().contains("n384"),
            "{case}"
        );
    }
}

#[test]
fn fail_fast_stops_at_the_first_failure() {
    let sandbox = Sandbox::new();
    assert_holds(&sandbox.faulty("wrong", "--fail-fast").exits(1), &["4 not reached"]);
    assert_eq!(sandbox.statuses(), ["success", "fail"]);
}

#[test]
fn only_a_non_blocking_communicator_may_answer_in_progress() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: all_reduce, counts: 384, blocking: both, ranks: 2, modes: threads}]}",
    );
    for blocking in ["", "0", "1"] {
        let mut command = sandbox.faulty("in_progress", "--investigate-for 0");
        let text = command.env("NCCL_COMM_BLOCKING", blocking).exits(1);
        assert_holds(&text, &["ncclAllReduce returned 7", "1 passed, 1 failed"]);
        assert_eq!(text.contains("NCCL_COMM_BLOCKING is ignored"), !blocking.is_empty());
        for case in sandbox.events("case") {
            let is_blocking = !case["id"].as_str().unwrap().contains("nonblocking");
            assert_eq!(case["status"] == "fail", is_blocking, "{case}");
        }
    }
}

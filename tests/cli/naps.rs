//! The library's idle threads are woken while a communicator ends, and only then.

use crate::sandbox::*;

/// Each function naps as NCCL's proxy threads do, and logs whether it was woken early. A machine
/// that stalls can make a short nap look long, so that is tried again.
const NAPPER: &str = r#"
#include <poll.h>
#include <time.h>
static long slept_ms(int ms) {
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    poll(NULL, 0, ms);
    clock_gettime(CLOCK_MONOTONIC, &to);
    return ((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec) / 1000000;
}
static void nap(const char *name, int ms) {
    FILE *log = fopen("naps", "a");
    fprintf(log, "%s %d %s\n", name, ms, slept_ms(ms) < ms || slept_ms(ms) < ms ? "woken" : "slept");
    fclose(log);
}
"#;

const ENDINGS: &str = r#"
#define ENDING(name) int name(void *comm) { \
    nap(#name, 500); nap(#name, 50); return ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(comm); }
ENDING(ncclCommAbort)
ENDING(ncclCommDestroy)
ALL_REDUCE(if (n == 77) nap(__func__, 500))
"#;

const CASE: &str = "ranks: 1, modes: single, counts: 77, repeats: 1, buffers: [a], \
                    steps: [fill: a, all_reduce: a, init: new, abort: new]";

#[test]
fn naps_are_cut_short_only_while_a_communicator_ends() {
    // The second makes the table of calls read-only.
    for (link, words, ending) in [
        ("-Wl,-z,lazy", "", "woken"),
        ("-Wl,-z,now,-z,relro", "", "woken"),
        ("-O", "--fresh", "slept"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.library("l.so", &format!("{NAPPER}{ENDINGS}"), &[link]);
        let output = sandbox.case(CASE, &format!("--library ./l.so {words}")).output().unwrap();
        assert_eq!(output.status.code(), Some(0), "{}", text_of(&output));
        let expected = format!(
            "ncclAllReduce 500 slept\nncclCommAbort 500 {ending}\nncclCommAbort 50 slept\n\
             ncclCommDestroy 500 {ending}\nncclCommDestroy 50 slept\n"
        );
        assert_eq!(sandbox.read("naps"), expected, "{link} {words}");
    }
}

/// The abort fails if its nap is over too soon, or if a nap is unlike `poll` in reporting a readable
/// pipe or in letting its thread be cancelled.
const ABORT: &str = r#"
#include <pthread.h>
static void *proxy(void *unused) { for (;;) poll(NULL, 0, 500); }
int ncclCommAbort(void *comm) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, proxy, NULL) || pthread_cancel(thread) || pthread_join(thread, NULL)) return 3;
    int ends[2];
    if (pipe(ends) || write(ends[1], "", 1) != 1) return 3;
    struct pollfd files[] = {{ends[1], POLLIN, -1}, {ends[0], POLLIN, 0}};
    if (poll(files, 2, 500) != 1 || files[0].revents || files[1].revents != POLLIN) return 3;
    if (slept_ms(500) < 50) return 3;
    return ((__typeof__(ncclCommAbort) *)dlsym(RTLD_NEXT, "ncclCommAbort"))(comm);
}
"#;

#[test]
fn the_kernel_of_a_lost_call_gets_time_to_see_the_abort() {
    let sandbox = Sandbox::new();
    sandbox.library("l.so", &format!("{NAPPER}{ABORT}"), &[]);
    let case = "ranks: 2, modes: [single, threads, processes], repeats: 1, buffers: [a], steps: \
                [fill: a, all_reduce: a, all_reduce: {from: a, to: a, ranks: last, lost: true}, abort: world]";
    sandbox.case(case, "--library ./l.so").exits(0);
    assert_eq!(sandbox.statuses(), ["success"; 3]);
}

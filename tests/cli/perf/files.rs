//! The files of `-J` and `-X`.

use serde_json::{Value, json};

use super::{linked, perf};
use crate::sandbox::{Expect, Sandbox, wrapped};

pub fn json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ")
}

#[test]
fn the_json_has_the_shape_of_nccl_tests_and_spares_an_older_file() {
    let sandbox = linked();
    let line = "all_reduce_perf -b 768 -e 1536 -f 2 -g 2 -n 2 -w 0 -J a\"b.json";
    let mut command = perf(&sandbox, line);
    wrapped(command.env("NCCL_X", "007").env("API_TOKEN", "hush"), "wrong").exits(7);
    let all = json(&sandbox, "a\"b.json");
    let expected = "version start_time args env nccl_version config results out_of_bounds \
                    average_bus_bandwidth errors end_time";
    assert_eq!(keys(&all), expected);
    assert_eq!((&all["args"][14], &all["env"]), (&json!("a\"b.json"), &json!(["NCCL_X=007"])));
    assert_eq!(all["out_of_bounds"], json!({"count": 2, "okay": "false"}));
    assert_eq!(all["average_bus_bandwidth"]["okay"], "unchecked");
    let row = &all["results"][1];
    let expected =
        "size count type redop root out_of_place in_place actual_iterations experiment_name";
    assert_eq!(
        (keys(row), keys(&row["in_place"])),
        (expected.into(), "time alg_bw bus_bw nwrong".into())
    );
    assert_eq!((&row["root"], &row["in_place"]["nwrong"]), (&json!("    -1"), &json!(1.0)));

    wrapped(&mut perf(&sandbox, line), "error").exits(3);
    let failed = json(&sandbox, "a\"b.json.0");
    assert_eq!(json(&sandbox, "a\"b.json"), all);
    assert!(failed["errors"][0].as_str().unwrap().contains("returned 3"));
    assert!(failed["out_of_bounds"].is_null());
}

#[test]
fn the_records_of_rccl_tests_have_one_placement_each() {
    let sandbox = linked();
    for format in ["csv", "json"] {
        perf(&sandbox, &format!("alltoall_perf -b 64 -e 64 -g 2 -N 2 -Z {format} -X {format}"))
            .exits(0);
    }
    let csv = sandbox.read("csv");
    let lines = Vec::from_iter(csv.lines());
    assert_eq!(
        lines[0],
        "numCycle,collective,gpus,size,type,redop,inplace,time,algbw,busbw,#wrong"
    );
    assert!(lines[1].starts_with(r#"0,"AlltoAll",2,64,"float","none",0,"#), "{csv}");
    assert!(lines[1].ends_with(r#","0""#) && lines[4].ends_with(r#","N/A""#), "{csv}");
    let records = json(&sandbox, "json");
    assert_eq!(
        keys(&records[3]),
        "numCycle name gpus size type redop inPlace time algBw busBw wrong"
    );
    assert_eq!((&records[3]["numCycle"], &records[3]["inPlace"]), (&json!(1), &json!(1)));
}

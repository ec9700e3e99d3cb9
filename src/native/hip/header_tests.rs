//! Turns the Rust definitions into assertions for a C compiler that has HIP's headers.

use std::process::Command;

use super::abi::*;

fn assertions(constants: &[(&str, i64)], old: &PropertyLayout, new: &PropertyLayout) -> String {
    let equal = |expression: &str, value: i64| {
        format!("_Static_assert(({expression}) == {value}, \"{expression}\");\n")
    };
    let layout = |layout: &PropertyLayout| {
        let fields = [
            ("name", layout.name, NAME_BYTES),
            ("totalGlobalMem", layout.total_bytes, size_of::<u64>()),
            ("multiProcessorCount", layout.compute_units, size_of::<u32>()),
            ("gcnArchName", layout.architecture, NAME_BYTES),
        ];
        let fields = fields.map(|(field, offset, bytes)| {
            equal(&format!("offsetof(hipDeviceProp_t, {field})"), offset as i64)
                + &equal(&format!("sizeof ((hipDeviceProp_t *)0)->{field}"), bytes as i64)
        });
        equal("sizeof(hipDeviceProp_t)", layout.size as i64)
            + &equal("_Alignof(hipDeviceProp_t)", align_of::<PropertyBuffer>() as i64)
            + &fields.concat()
    };
    let sizes = [
        ("sizeof(hipError_t)", size_of::<Status>() as i64),
        ("sizeof(hipMemcpyKind)", size_of::<CopyKind>() as i64),
        ("sizeof(hipStreamCaptureMode)", size_of::<CaptureMode>() as i64),
    ];
    let values: String =
        constants.iter().chain(&sizes).map(|&(name, value)| equal(name, value)).collect();
    format!(
        "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n{values}\
         #if HIP_VERSION_MAJOR < 6\n{}#else\n{}#endif\n",
        layout(old),
        layout(new)
    )
}

fn compile(source: &str) -> Result<(), String> {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-fsyntax-only", "-D__HIP_PLATFORM_AMD__"]).arg(file.path());
    let output = cc.output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[ignore = "needs HIP's headers; ci/hip.sh runs it"]
fn constants_and_layouts_are_those_of_the_headers() {
    compile(&assertions(CONSTANTS, &ROCM_5, &ROCM_6)).unwrap_or_else(|error| panic!("{error}"));

    let wrong_value = compile(&assertions(&[("hipErrorNotReady", 34)], &ROCM_5, &ROCM_6));
    assert!(wrong_value.unwrap_err().contains("hipErrorNotReady"));
    let swapped_layouts = compile(&assertions(CONSTANTS, &ROCM_6, &ROCM_5));
    assert!(swapped_layouts.unwrap_err().contains("gcnArchName"));
}

//! Puts the file together: its head, its constants, the helpers, the model, the steps and `main`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inputs::Fill;
use super::snippets::{Snippet, link};
use super::steps::Walker;
use super::subject::{self, Subject};
use super::text::{braced, escaped, listed, string, words};
use super::{MARK, machine, results};
use crate::model::{Mode, Named, RuntimeKind};

/// What an unoptimised build makes and checks in a second, on a busy machine.
const BYTES_A_SECOND: u64 = 2 << 20;

pub fn write(subject: &Subject) -> String {
    let (walker, runtime) = (Walker::walk(subject), subject.options.runtime);
    let (includes, for_runtime) = match runtime {
        RuntimeKind::Cuda => {
            ("#include <cuda_runtime.h>\n#include <nccl.h>\n", include_str!("c/cuda.c"))
        }
        RuntimeKind::Hip => (include_str!("c/hip_headers.c"), include_str!("c/hip.c")),
        RuntimeKind::Host => ("", include_str!("c/host.c")),
    };
    let mut all = vec![Snippet::always(head(subject) + includes)];
    all.extend(Snippet::all_in(include_str!("c/includes.c")));
    if !subject.is_on_gpu() {
        all.extend(Snippet::all_in(include_str!("c/host_library.c")));
        all.extend(Snippet::declarations(include_str!("c/host_functions.c")));
    }
    all.push(Snippet::always(constants(subject, &walker)));
    let of_streams = if subject.is_on_gpu() {
        include_str!("c/gpu.c")
    } else {
        include_str!("c/host_streams.c")
    };
    let templates =
        [include_str!("c/errors.c"), for_runtime, of_streams, include_str!("c/ranks.c")];
    all.extend(templates.into_iter().chain([include_str!("c/data.c")]).flat_map(Snippet::all_in));

    let text = |lines: Vec<String>| lines.join("\n") + "\n";
    all.push(Snippet::always("\n".to_owned()));
    let fills = (0..subject.program.steps.len()).filter_map(|step| Fill::at(subject, step));
    all.extend(fills.map(|fill| Snippet::new(&fill.name(), text(fill.definition()))));
    all.extend((0..subject.flow().recipes.reductions.len()).map(|number| {
        Snippet::new(&results::name(subject, number), text(results::definition(subject, number)))
    }));
    let mut steps = walker.writer.lines;
    if subject.is_on_gpu() && subject.mode().is_some_and(|mode| mode != Mode::Single) {
        steps.insert(0, "use_gpu(r);".to_owned());
    } else if subject.mode() == Some(Mode::Single) {
        steps.insert(0, "(void)r;".to_owned());
    }
    let functions = walker.writer.functions.iter();
    let code = String::from_iter(functions.clone().map(|it| &it.1[..])) + &steps.concat();
    all.extend(functions.map(|(name, code)| Snippet::new(name, code.clone())));
    all.push(Snippet::always(text(braced("static void run(int r)", steps))));
    all.push(Snippet::always(format!("\n{}", text(main(subject, &code)))));
    link(&all, runtime.name())
}

fn head(subject: &Subject) -> String {
    let name = escaped(&subject.options.file_name);
    let build = match subject.options.runtime {
        RuntimeKind::Cuda => format!("nvcc -O2 {name} -lnccl -lm"),
        RuntimeKind::Hip => {
            format!(
                "cc -O2 {name} -I/opt/rocm/include -L/opt/rocm/lib -lrccl -lamdhip64 -pthread -lm"
            )
        }
        RuntimeKind::Host => format!("cc -O2 {name} path/to/libcclcheck.so -pthread -lm"),
    };
    let exits = "It exits 0 if all is right, 1 on a defect, and 2 if the machine cannot run it.";
    format!("{MARK}{}\n * Build: {build}\n * {exits} */\n", escaped(&subject.case.id))
}

fn seconds(subject: &Subject) -> u64 {
    let (program, ranks) = (subject.program, u64::from(subject.layout.ranks));
    let bytes = subject.flow().arena.bytes().saturating_add(program.bytes_counted()) * ranks;
    let steps = Duration::from_millis(10) * program.steps.len() as u32;
    let each = (program.pauses() + steps).as_secs_f64() + bytes as f64 / BYTES_A_SECOND as f64;
    let start_up = if subject.is_on_gpu() { 90 + ranks } else { 10 };
    let usual = start_up.saturating_add((each * f64::from(program.repeats)) as u64);
    subject.options.timeout.map_or(usual, |time| time.as_secs_f64().ceil() as u64).min(1 << 30)
}

fn constants(subject: &Subject, walker: &Walker) -> String {
    let (layout, program) = (subject.layout, subject.program);
    let processes = if subject.mode() == Some(Mode::Processes) { layout.ranks } else { 1 };
    let digests = walker.contents.digests() as u64;
    let numbers = [
        ("RANKS", Some(layout.ranks.into())),
        ("PROCESSES", Some(processes.into())),
        ("RANKS_PER_GPU", subject.is_on_gpu().then_some(layout.ranks_per_gpu.into())),
        ("BLOCKING", Some(layout.blocking.into())),
        ("REPEATS", (program.repeats > 1).then_some(program.repeats.into())),
        ("repetition", (program.repeats == 1).then_some(0)),
        ("KEY", Some(subject.key >> 33)),
        ("SECONDS", Some(seconds(subject))),
        ("GUARD", Some(crate::program::GUARD)),
        ("DIGESTS", (digests > 0).then_some(digests)),
    ];
    let numbers = numbers.iter().filter_map(|&(name, it)| Some(format!("{name} = {}", it?)));
    let mut lines = vec![String::new(), format!("enum {{ {} }};", listed(numbers))];
    let mut by_type = BTreeMap::<&str, Vec<String>>::new();
    for (name, c_type) in &walker.writer.arrays {
        let star = if c_type.ends_with('*') { "*" } else { "" };
        let arrays = by_type.entry(c_type.trim_end_matches([' ', '*'])).or_default();
        arrays.push(format!("{star}{name}[RANKS]"));
    }
    lines.extend(
        by_type.iter().map(|(c_type, names)| format!("static {c_type} {};", listed(names))),
    );
    if program.repeats > 1 {
        lines.push("static __thread int repetition;".to_owned());
    }
    if !program.buffers.is_empty() {
        let names = listed((0..program.buffers.len()).map(|buffer| subject.buffer(buffer)));
        lines.push(format!("enum {{ {names}, BUFFERS }};"));
        let fields = "const char *name; char **memory; long start, count, width;";
        lines.push(format!("static const struct {{ {fields} }} buffers[] = {{"));
        let entries = Vec::from_iter((0..program.buffers.len()).map(|it| entry(subject, it)));
        lines.push(
            Vec::from_iter(entries.chunks(2).map(|it| format!("  {}", listed(it)))).join(",\n")
                + "};",
        );
    }
    lines.join("\n") + "\n\n"
}

fn entry(subject: &Subject, buffer: usize) -> String {
    let (slot, memory) =
        (&subject.flow().arena.slots[buffer], subject.program.buffers[buffer].memory);
    let (name, start) = (string(&subject.program.names.buffer(buffer)), subject.place(slot.start));
    format!("{{{name}, {}, {start}, {}, {}}}", subject::memory(memory), slot.elements, slot.width)
}

/// The ranks run in child processes, so that a crash or a hang still ends in a verdict.
fn main(subject: &Subject, code: &str) -> Vec<String> {
    let uses = |word| words(code).contains(&word);
    let mut child = [machine::variables(subject), machine::preparations(subject, code)].concat();
    let is_threaded = subject.mode() == Some(Mode::Threads);
    child.push(format!(
        "{}, exit(64);",
        if is_threaded { "on_threads(run, 0, RANKS)" } else { "run(r)" }
    ));
    let mut lines = Vec::from_iter(uses("meet").then(|| "open_board();".to_owned()));
    if uses("digests") {
        let access = "PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS";
        lines.push(format!("digests = mmap(NULL, DIGESTS * sizeof *digests, {access}, -1, 0);"));
    }
    lines.extend(braced("for (int r = 0; r < PROCESSES; r++) if (is_child(fork()))", child));
    lines.push(format!(
        "return verdict(){};",
        if uses("digests") { " ?: ranks_disagree()" } else { "" }
    ));
    braced("int main(void)", lines)
}

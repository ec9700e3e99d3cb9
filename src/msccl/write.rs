//! An [`Algorithm`] to XML, in the subset that the executors read.

use std::fmt::{self, Display, Formatter};

use super::{Algorithm, Step};

/// For algorithms of our own making, whose names need no escaping.
pub struct Xml<'a>(pub &'a Algorithm);

impl Display for Xml<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let algorithm = self.0;
        write!(
            f,
            r#"<algo name="{}" proto="{}" nchannels="{}" nchunksperloop="{}" ngpus="{}" coll="{}""#,
            algorithm.name.as_deref().unwrap_or("unnamed"),
            algorithm.protocol,
            algorithm.channels,
            algorithm.chunks_per_loop,
            algorithm.ranks,
            algorithm.collective_word,
        )?;
        for (name, value) in [
            ("inplace", Some(algorithm.in_place.into())),
            ("outofplace", algorithm.out_of_place.map(u64::from)),
            ("minBytes", algorithm.min_bytes),
            ("maxBytes", algorithm.max_bytes),
        ] {
            value.map_or(Ok(()), |value| write!(f, r#" {name}="{value}""#))?;
        }
        writeln!(f, ">")?;
        for gpu in &algorithm.gpus {
            writeln!(
                f,
                r#"  <gpu id="{}" i_chunks="{}" o_chunks="{}" s_chunks="{}">"#,
                gpu.rank, gpu.input_chunks, gpu.output_chunks, gpu.scratch_chunks
            )?;
            for (id, block) in gpu.blocks.iter().enumerate() {
                let [send, recv] = [block.send, block.recv].map(|peer| peer.map_or(-1, i64::from));
                let channel = block.channel;
                writeln!(f, r#"    <tb id="{id}" send="{send}" recv="{recv}" chan="{channel}">"#)?;
                for (label, step) in block.steps.iter().enumerate() {
                    write_step(f, label, step)?;
                }
                writeln!(f, "    </tb>")?;
            }
            writeln!(f, "  </gpu>")?;
        }
        writeln!(f, "</algo>")
    }
}

fn write_step(f: &mut Formatter<'_>, label: usize, step: &Step) -> fmt::Result {
    write!(f, r#"      <step s="{label}" type="{}""#, step.kind)?;
    for (side, location) in [("src", step.source), ("dst", step.destination)] {
        write!(f, r#" {side}buf="{}" {side}off="{}""#, location.buffer, location.offset)?;
    }
    let (block, number) = step.dependence.map_or((-1, -1), |on| (i64::from(on.block), on.step));
    let (count, publishes) = (step.count, u8::from(step.publishes));
    writeln!(f, r#" cnt="{count}" depid="{block}" deps="{number}" hasdep="{publishes}"/>"#)
}

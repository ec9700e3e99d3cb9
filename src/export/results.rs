//! A naive model of each reduction, as a C function of the element's index.

use super::inputs::{Fill, c_type, host_scalar};
use super::lines::{Line, rolled};
use super::subject::Subject;
use super::text::braced;
use crate::model::Op;
use crate::program::{Source, Term};

pub fn name(subject: &Subject, number: usize) -> String {
    let call = &subject.program.calls[subject.flow().recipes.reductions[number].call];
    format!("{}{number}", call.op)
}

/// Of a term that is reduced, at the index `i + shift`.
pub fn value(subject: &Subject, term: Term, shift: i64) -> Line {
    match term {
        Term::Fill { step, rank } => {
            Fill::at(subject, step).expect("it is a fill").value(rank, shift)
        }
        Term::Reduced(number) => Line::new(format!("{}(i + @)", name(subject, number)), [shift]),
        _ => unreachable!("the validator lets no {term:?} be reduced"),
    }
}

pub fn definition(subject: &Subject, number: usize) -> Vec<String> {
    let reduction = &subject.flow().recipes.reductions[number];
    let (call, first) = (&subject.program.calls[reduction.call], reduction.inputs[0]);
    let (own_type, is_float) = (c_type(call.datatype), call.datatype.is_float());
    let of = |it: &Source| value(subject, it.term, it.first.wrapping_sub(first.first) as i64);
    // A chain of all-reduces would otherwise cost the ranks to the power of its length.
    let is_repeated = reduction.inputs.len() > 1 && reduction.inputs.iter().all(|it| *it == first);
    let terms = (0..).zip(reduction.inputs.iter().chain(reduction.biases.first()));
    let terms = terms.map(|(own, source): (u32, _)| {
        let term = if is_repeated { Line::plain("each") } else { of(source) };
        match (call.op, reduction.scalars.get(own as usize)) {
            (Op::PreMulHost, _) => {
                let scalar = host_scalar(subject, reduction.call, reduction.team[0], own);
                Line::joined([term, scalar], " * ")
            }
            (_, Some(&Source { term: Term::Fill { step, rank }, first })) => {
                let name = Fill::at(subject, step).expect("it is a fill").name();
                let scalar = Line::new(format!("{name}(@, @)"), [rank.into(), first as i64]);
                Line::joined([term, scalar], " * ")
            }
            _ => term,
        }
    });
    let wide = if is_float { "double" } else { "uint64_t" };
    let (start, before, after) = match call.op {
        Op::Min | Op::Max => {
            let beats = if call.op == Op::Min { '<' } else { '>' };
            let start = of(&first).between(&format!("{own_type} next, x = "), ";");
            (start, "next = ", format!(", x = next {beats} x ? next : x;"))
        }
        Op::Prod => (Line::plain(format!("{wide} x = 1;")), "x *= ", ";".to_owned()),
        _ if is_float => (Line::plain("double x = -0.0;"), "x += ", ";".to_owned()),
        // Unsigned, so that it wraps.
        _ => (Line::plain("uint64_t x = 0;"), "x += (uint64_t)", ";".to_owned()),
    };
    let end = match call.op {
        Op::Avg if is_float => format!("return x / {};", reduction.team.len()),
        Op::Avg => format!("return ({own_type})x / {};", reduction.team.len()),
        _ => "return x;".to_owned(),
    };
    let mut lines = Vec::from_iter(
        is_repeated.then(|| of(&first).between(&format!("{own_type} each = "), ";")),
    );
    lines.push(match call.op {
        Op::Min | Op::Max if is_repeated => Line::plain(format!("{own_type} next, x = each;")),
        _ => start,
    });
    lines.extend(terms.map(|term| term.between(before, &after)));
    lines.push(Line::plain(end));
    let (head, lines) =
        (format!("static {own_type} {}(long i)", name(subject, number)), rolled(lines));
    match lines.join(" ") {
        short if head.len() + short.len() < 115 => vec![format!("{head} {{ {short} }}")],
        _ => braced(&head, lines),
    }
}

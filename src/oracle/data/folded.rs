//! Reductions that have no closed form, worked out from their inputs.
//!
//! Folded floats are whole numbers that never round, so every type is folded in `i64` and encoded
//! once. An integer's bits above its width are ignored.

use std::collections::HashMap;

use multiversion::multiversion;

use super::{Data, Use, fill_at};
use crate::model::{Op, derive_key};
use crate::oracle::format::{Float, Format, ones};
use crate::program::Term;

/// The results that have been worked out for one stretch, by reduction and first element.
type Known = HashMap<(usize, u64), Vec<i64>>;

impl Data {
    /// The bits of the elements of a fold, or of a fill that one consumes.
    pub(super) fn folded(&self, term: Term, first: u64, count: usize) -> Vec<u64> {
        let mut values = vec![0; count];
        self.fold(term, first, &mut values, &mut Known::new());
        match Format::new(self.datatype(term), self.scene.fp8) {
            Format::Int(_) => values.iter().map(|&value| value as u64).collect(),
            Format::Float(float) => values.into_iter().map(|value| encode(float, value)).collect(),
        }
    }

    fn fold(&self, term: Term, first: u64, out: &mut [i64], known: &mut Known) {
        let (datatype, recipes) = (self.datatype(term), &self.flow.recipes);
        match (term, self.reduction(term)) {
            (Term::Fill { step, rank }, _) => {
                let parts = [fill_at(&self.program, step).0, self.scene.repetition, rank];
                let key = self.scene.key_for(Use::Folded, &parts.map(u64::from));
                let mask = ones(recipes.magnitudes[datatype as usize] as usize);
                draw(key, first, datatype.is_float().then_some(mask), recipes.folds_products, out);
            }
            (Term::Reduced(number), Some((reduction, call))) => {
                if let Some(result) = known.get(&(number, first)) {
                    return out.copy_from_slice(result);
                }
                let (format, head) = (Format::new(datatype, self.scene.fp8), reduction.inputs[0]);
                let (shift, mut values) = (first.wrapping_sub(head.first), vec![0; out.len()]);
                self.fold(head.term, first, out, known);
                for input in &reduction.inputs[1..] {
                    self.fold(input.term, input.first.wrapping_add(shift), &mut values, known);
                    combine(format, call.op, out, &values);
                }
                values.copy_from_slice(out);
                known.insert((number, first), values);
            }
            _ => unreachable!("only fills and their reductions are folded"),
        }
    }
}

/// A fill's values. Floats have a mask for their magnitude.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn draw(key: u64, first: u64, mask: Option<u64>, for_products: bool, out: &mut [i64]) {
    for (index, value) in out.iter_mut().enumerate() {
        let hash = derive_key(key, first.wrapping_add(index as u64));
        *value = match mask.map(|mask| (hash & mask).wrapping_add(1) as i64) {
            None => (hash | u64::from(for_products)) as i64,
            Some(magnitude) if hash >> 63 == 1 && !for_products => magnitude.wrapping_neg(),
            Some(magnitude) => magnitude,
        };
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn combine(format: Format, op: Op, totals: &mut [i64], values: &[i64]) {
    let (shift, flip) = match format {
        Format::Int(int) => (64 - int.bits as u32, if int.signed { 0 } else { i64::MIN }),
        Format::Float(_) => (0, 0),
    };
    let order = |value: &i64| value.wrapping_shl(shift) ^ flip;
    let pairs = totals.iter_mut().zip(values);
    match op {
        Op::Prod => pairs.for_each(|(a, &b)| *a = a.wrapping_mul(b)),
        Op::Min => pairs.for_each(|(a, &b)| *a = std::cmp::min_by_key(*a, b, order)),
        Op::Max => pairs.for_each(|(a, &b)| *a = std::cmp::max_by_key(*a, b, order)),
        _ => pairs.for_each(|(a, &b)| *a = a.wrapping_add(b)),
    }
}

/// The bits of a whole number that the type holds exactly.
#[inline]
fn encode(float: Float, value: i64) -> u64 {
    let wide = (value as f64).abs().to_bits() >> (52 - float.mantissa);
    let magnitude = wide.saturating_sub(((1023 - float.bias) as u64) << float.mantissa);
    magnitude | if value < 0 { float.sign_bit() } else { 0 }
}

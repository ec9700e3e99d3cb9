//! How each type of axis is written, and what the schema allows for it.

use std::fmt::{self, Display, Formatter};

use super::Pick;
use super::keys::Mapping;
use super::schema::{Takes, among, any, flag, list, number, number_or, word};
use crate::model::Named;

pub trait Spelling {
    fn write(self, f: &mut Formatter<'_>) -> fmt::Result;
    fn takes() -> Takes;
}

/// A row is `[generics] type: how a value is shown, what it takes;`.
macro_rules! spellings {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $shown:expr, $takes:expr;)+) => {$(
        impl<$($generics)*> Spelling for $type {
            fn write(self, f: &mut Formatter<'_>) -> fmt::Result {
                let $value = self;
                Display::fmt(&$shown, f)
            }

            fn takes() -> Takes {
                $takes
            }
        }
    )+};
}

spellings! {
    [] u32: |it| it, list(number());
    [] u64: |it| it, Takes::List { one: number(), several: Mapping::Range.defined() };
    [] bool: |it| it, or_several(flag(), &["both", "all"]);
    [] Pick: |it| pick(&Some(it)), or_several(number_or(&["last"]), &["each"]);
    [] Option<Pick>: |it| pick(&it), or_several(number_or(&["ring", "self", "last"]), &["each"]);
    [T: Named] T: |it| it.name(), or_several(word::<T>(), &["all"]);
    [T: Named] Option<T>: |it| it.map_or("none", T::name),
        or_several(any([word::<T>(), among(&["none"])]), &["all"]);
}

fn or_several(one: serde_json::Value, words: &[&str]) -> Takes {
    Takes::List { one, several: among(words) }
}

fn pick(pick: &Option<Pick>) -> &dyn Display {
    match pick {
        None => &"ring",
        Some(Pick::Rank(rank)) => rank,
        Some(Pick::Last) => &"last",
        Some(Pick::Each) => &"each",
        Some(Pick::Own) => &"self",
    }
}

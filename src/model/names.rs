//! Words for enum values, and the spellings people use for them.

/// An enum whose values users name in suites, flags and variables.
pub trait Named: Copy + 'static {
    /// What a value is called in an error message.
    const KIND: &'static str;
    const ALL: &'static [Self];

    fn name(self) -> &'static str;
    fn aliases(self) -> &'static [&'static str];

    /// Reads a name or alias in any letter case, with or without separators and NCCL's or PyTorch's prefix.
    fn named(text: &str) -> Option<Self> {
        let folded = |text: &str| {
            spellings().find(|(word, _)| folded_letters(word).eq(text.chars())).map(|it| it.1)
        };
        Self::ALL.iter().copied().find(|value| value.name() == text).or_else(|| {
            let whole = fold(text);
            folded(&whole).or_else(|| folded(without_prefix(&whole)))
        })
    }

    /// The same with a hint in the error, which is slow to find.
    fn from_name(text: &str) -> Result<Self, String> {
        if let Some(value) = Self::named(text) {
            return Ok(value);
        }
        let whole = fold(text);
        let (wanted, spellings) = (without_prefix(&whole), spellings::<Self>);
        let words = || spellings().map(|(word, _)| word);
        let hint = words()
            .find(|word| wanted.len() > 2 && fold(word).starts_with(wanted))
            .or_else(|| nearest(wanted, words()))
            .and_then(|near| spellings().find(|(word, _)| *word == near))
            .map(|(_, value)| value.name());
        let valid: Vec<_> = Self::ALL.iter().map(|value| value.name()).collect();
        Err(unknown_word(Self::KIND, text, hint, &valid))
    }
}

fn spellings<T: Named>() -> impl Iterator<Item = (&'static str, T)> {
    T::ALL.iter().flat_map(|&value| {
        let words = std::iter::once(value.name()).chain(value.aliases().iter().copied());
        words.map(move |word| (word, value))
    })
}

fn without_prefix(folded: &str) -> &str {
    folded.strip_prefix("nccl").or(folded.strip_prefix("torch.")).unwrap_or(folded)
}

/// Drops what does not tell two spellings apart: letter case and separators.
pub fn fold(text: &str) -> String {
    folded_letters(text).collect()
}

fn folded_letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !matches!(c, '_' | '-' | ' ' | '/')).flat_map(char::to_lowercase)
}

/// The candidate that `text` most likely misspells, if any is close.
pub fn nearest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text: String = fold(text).chars().take(100).collect();
    candidates
        .into_iter()
        .map(|word| (strsim::damerau_levenshtein(&text, &fold(word)), word))
        .filter(|(distance, word)| *distance <= word.len().max(text.len()).div_ceil(2))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, word)| word)
}

/// The message for a word that is not among `valid`.
pub fn unknown_word(kind: &str, text: &str, hint: Option<&str>, valid: &[&str]) -> String {
    let hint = hint.map_or(String::new(), |word| format!("; did you mean `{word}`?"));
    format!("unknown {kind} `{text}`{hint} (valid: {})", valid.join(", "))
}

/// Declares an enum with its [`Named`] words: `Variant = "name" | "alias",`.
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $vis:vis enum $type:ident: $kind:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $name:literal $(| $alias:literal)*,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $type {
            $($(#[$variant_meta])* #[serde(rename = $name)] $variant,)+
        }

        impl $crate::model::Named for $type {
            const KIND: &'static str = $kind;
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            fn aliases(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$($alias),*],)+
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::model::Named::name(*self))
            }
        }
    };
}
pub(crate) use named_enum;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Collective, Datatype, Op};

    #[test]
    fn common_spellings_name_the_same_value() {
        for text in ["f32", "ncclFloat32", "float", "FP32", "ncclFloat"] {
            assert_eq!(Datatype::from_name(text), Ok(Datatype::F32));
        }
        for text in ["all_reduce", "AllReduce", "all-reduce", "ncclAllReduce"] {
            assert_eq!(Collective::from_name(text), Ok(Collective::AllReduce));
        }
        assert_eq!(Collective::from_name("bcast"), Ok(Collective::Broadcast));
        assert_eq!(Collective::from_name("ncclBcast"), Ok(Collective::LegacyBroadcast));
        assert_eq!(Datatype::from_name("ncclFp8E4M3"), Ok(Datatype::E4M3));
    }

    #[test]
    fn a_misspelling_gets_the_nearest_and_the_valid_words() {
        let message = Op::from_name("summ").unwrap_err();
        assert!(message.starts_with("unknown op `summ`; did you mean `sum`? (valid: sum, prod,"));
        assert!(Datatype::from_name("fp8").unwrap_err().contains("did you mean `e4m3`?"));
    }
}

//! Numbers and durations as people write them, in suites, flags and variables.

use std::time::Duration;

/// A whole number such as `1_000`, `0x10`, `1e6`, `4Ki` or `1.5M`. As in nccl-tests, K, M, G and T
/// are powers of 1024.
pub fn parse_number(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let plain = text.strip_prefix('+').unwrap_or(text).replace('_', "").to_ascii_lowercase();
    let unreadable = || format!("`{text}` is not a whole number such as 384, 1_000, 4Ki or 0x10");
    let too_large = || format!("`{text}` is too large: it overflows 64 bits");
    if let Some(hex) = plain.strip_prefix("0x") {
        if hex.is_empty() || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(unreadable());
        }
        return u64::from_str_radix(hex, 16).map_err(|_| too_large());
    }
    if matches!(plain.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return Err(format!(
            "`{text}` is ambiguous: drop the leading 0, and write a thousand as 1000 or 1_000"
        ));
    }
    let (digits, unit) = split_unit(&plain);
    let scale = match unit {
        "" => 1,
        "k" | "ki" | "kb" | "kib" => 1 << 10,
        "m" | "mi" | "mb" | "mib" => 1 << 20,
        "g" | "gi" | "gb" | "gib" => 1 << 30,
        "t" | "ti" | "tb" | "tib" => 1 << 40,
        _ => {
            let power = unit.strip_prefix('e').and_then(|power| power.parse().ok());
            10u128.checked_pow(power.ok_or_else(unreadable)?).ok_or_else(too_large)?
        }
    };
    if scale == 1 && digits.split_once('.').is_some_and(|(_, fraction)| fraction.len() == 3) {
        return Err(format!("`{text}` is ambiguous: write a thousand as 1000 or 1_000"));
    }
    match scaled(digits, scale) {
        Ok((value, true)) => Ok(value),
        Err(Unusable::TooLarge) => Err(too_large()),
        _ => Err(unreadable()),
    }
}

/// A duration such as `2s`, `500ms`, `5000us` or `1.5m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let plain = text.replace('_', "").to_ascii_lowercase();
    let unreadable = || format!("`{text}` is not a duration such as 2s, 500ms, 5000us or 1.5m");
    let (digits, unit) = split_unit(&plain);
    let nanoseconds = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
        "m" | "min" | "mins" | "minute" | "minutes" => 60_000_000_000,
        "h" | "hour" | "hours" => 3_600_000_000_000,
        _ => return Err(unreadable()),
    };
    match scaled(digits, nanoseconds) {
        Ok((value, _)) => Ok(Duration::from_nanos(value)),
        Err(Unusable::TooLarge) => Err(format!("`{text}` is too long a duration")),
        Err(Unusable::Malformed) => Err(unreadable()),
    }
}

/// Where a few microseconds would be meant, and read as seconds.
pub fn duration_with_unit(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        time if text.contains(char::is_alphabetic) => Ok(time),
        _ => Err(format!("`{text}` needs a unit, such as us or ms")),
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

enum Unusable {
    Malformed,
    TooLarge,
}

/// A decimal times `scale`, rounded down, and whether that is exact.
fn scaled(decimal: &str, scale: u128) -> Result<(u64, bool), Unusable> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    if fraction.contains('.') || fraction.len() > 30 || whole.len() + fraction.len() == 0 {
        return Err(Unusable::Malformed);
    }
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| Unusable::TooLarge)?;
    let product = digits.checked_mul(scale).ok_or(Unusable::TooLarge)?;
    let divisor = 10u128.pow(fraction.len() as u32);
    let value = u64::try_from(product / divisor).map_err(|_| Unusable::TooLarge)?;
    Ok((value, product.is_multiple_of(divisor)))
}

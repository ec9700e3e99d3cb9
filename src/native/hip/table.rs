//! HIP's functions, from the very runtime that the library uses.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library as SharedObject;

use super::abi::*;

macro_rules! table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        #[allow(non_snake_case, reason = "the fields are named after the C functions")]
        pub struct Table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)+
        }

        const SYMBOLS: &[&str] = &[$(stringify!($name)),+];

        /// # Safety
        /// As for `resolve`.
        #[cfg(not(feature = "hip"))]
        unsafe fn fill(library: &SharedObject) -> Result<Table, String> {
            // SAFETY: the caller vouches for the signatures and the lifetime.
            unsafe {
                Ok(Table {
                    $($name: *library.get(stringify!($name)).map_err(|error| error.to_string())?,)+
                })
            }
        }
    };
}
with_functions!(table);

#[cfg(feature = "hip")]
use super::linked::fill;

pub struct Properties {
    pub get: GetProperties,
    pub layout: &'static PropertyLayout,
}

/// A lookup on the library's handle also searches its dependencies, HIP among them.
///
/// # Safety
/// Its `hip*` symbols must have HIP's signatures, and it must never be unloaded.
pub unsafe fn resolve(library: &SharedObject) -> Result<(Table, Properties), String> {
    // SAFETY: the address is only looked up, never used.
    let is_absent = |symbol: &&str| unsafe { library.get::<Pointer>(*symbol) }.is_err();
    let mut missing: Vec<_> = SYMBOLS.iter().copied().filter(is_absent).collect();
    if missing.len() == SYMBOLS.len() {
        return Err("it is not linked to a HIP runtime (libamdhip64)".to_owned());
    }
    let properties = [&ROCM_6, &ROCM_5].into_iter().find_map(|layout| {
        // SAFETY: the caller's promise.
        Some(Properties { get: *unsafe { library.get(layout.function) }.ok()?, layout })
    });
    missing.extend(properties.is_none().then_some(ROCM_5.function));
    match properties {
        // SAFETY: the caller's promise.
        Some(properties) if missing.is_empty() => Ok((unsafe { fill(library) }?, properties)),
        _ => Err(format!("its HIP runtime lacks {}", missing.join(", "))),
    }
}

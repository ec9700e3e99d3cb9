//! How much of the heap is in use, whichever allocator the process has been given.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

type Mallctl =
    unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *const u64, usize) -> c_int;
type Property = unsafe extern "C" fn(*const c_char, *mut u64) -> c_int;
type Count = unsafe extern "C" fn() -> u64;

#[derive(Clone, Copy)]
pub enum Allocator {
    Glibc,
    Jemalloc(Mallctl),
    Tcmalloc(Property),
    Sanitizer(Count),
    Unknown,
}

pub static ALLOCATOR: LazyLock<Allocator> = LazyLock::new(|| {
    use std::mem::transmute;
    let of_malloc = |name| {
        let found = lookup(name)?;
        (object_of(found) == lookup(c"malloc").and_then(object_of)).then_some(found)
    };
    // SAFETY: each allocator documents its function with this signature.
    unsafe {
        if let Some(found) = of_malloc(c"__sanitizer_get_current_allocated_bytes") {
            Allocator::Sanitizer(transmute::<*mut c_void, Count>(found))
        } else if let Some(found) = of_malloc(c"mallctl") {
            Allocator::Jemalloc(transmute::<*mut c_void, Mallctl>(found))
        } else if let Some(found) = of_malloc(c"MallocExtension_GetNumericProperty") {
            Allocator::Tcmalloc(transmute::<*mut c_void, Property>(found))
        } else if ends_in_glibc() {
            Allocator::Glibc
        } else {
            Allocator::Unknown
        }
    }
});

/// Also true of a `malloc` that only passes its calls on.
fn ends_in_glibc() -> bool {
    const BLOCK: usize = 64 << 10;
    let before = in_use_in_glibc();
    let blocks = std::hint::black_box([BLOCK; 64].map(Vec::<u8>::with_capacity));
    in_use_in_glibc() > before + (BLOCK * blocks.len() / 2) as u64
}

fn in_use_in_glibc() -> u64 {
    // SAFETY: `mallinfo2` has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as u64
}

fn lookup(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

/// Where the shared object that holds an address is loaded.
fn object_of(address: *mut c_void) -> Option<usize> {
    // SAFETY: the struct is plain data, which the call fills.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase as usize)
    }
}

pub fn bytes_in_use() -> Option<u64> {
    let (mut bytes, mut size) = (0, size_of::<u64>());
    // SAFETY: the names are C strings, and each answer is a `size_t`.
    unsafe {
        match *ALLOCATOR {
            Allocator::Glibc => Some(in_use_in_glibc()),
            Allocator::Jemalloc(control) => {
                control(c"epoch".as_ptr(), null_mut(), null_mut(), &1, size);
                let status = control(c"stats.allocated".as_ptr(), &mut bytes, &mut size, null(), 0);
                (status == 0).then_some(bytes)
            }
            Allocator::Tcmalloc(property) => {
                let name = c"generic.current_allocated_bytes";
                (property(name.as_ptr(), &mut bytes) != 0).then_some(bytes)
            }
            Allocator::Sanitizer(count) => Some(count()),
            Allocator::Unknown => None,
        }
    }
}

/// Blocks that a thread has freed count as in use while they are cached. Workers start with
/// glibc's caches off, and tcmalloc leaves its own out of the count.
pub fn empty_cache_of_thread() {
    if let Allocator::Jemalloc(control) = *ALLOCATOR {
        // SAFETY: the name is a C string, and this control takes no values.
        unsafe { control(c"thread.tcache.flush".as_ptr(), null_mut(), null_mut(), null(), 0) };
    }
}

//! A loaded library as the dynamic loader has laid it out.

use std::ffi::{CStr, c_char, c_void};

use rustix::mm::{MprotectFlags, mprotect};

const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_JMPREL: usize = 23;

/// The public start of glibc's `link_map`.
#[repr(C)]
pub struct Mapping {
    base: usize,
    name: *const c_char,
    /// Tags with their values.
    dynamic: *const [usize; 2],
}

impl Mapping {
    /// # Safety
    /// The handle comes from `dlopen`, and is never closed.
    pub unsafe fn of(handle: *mut c_void) -> Option<&'static Self> {
        let mut mapping: *const Self = std::ptr::null();
        // SAFETY: the caller's promise.
        unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut mapping).cast());
            mapping.as_ref()
        }
    }

    /// The file that the dynamic loader chose.
    pub fn path(&self) -> String {
        // SAFETY: the loader keeps this string while the library is loaded.
        unsafe { CStr::from_ptr(self.name) }.to_string_lossy().into_owned()
    }

    fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: the table is mapped, and is read no further than its last entry.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let found = entries.take_while(|[own, _]| *own != DT_NULL).find(|[own, _]| *own == tag);
        found.map(|[_, value]| value)
    }

    /// Sends the calls that this library makes through its procedure linkage table to the function
    /// at `from`, if it makes any, to the one at `to`.
    ///
    /// # Safety
    /// The second function can stand in for the first.
    pub unsafe fn redirect(&self, from: usize, to: usize) {
        let Some((table, bytes)) = self.value(DT_JMPREL).zip(self.value(DT_PLTRELSZ)) else {
            return;
        };
        // The loader adds the base only where it can write to the dynamic section.
        let table = if table < self.base { self.base + table } else { table };
        let (count, page) = (bytes / size_of::<libc::Elf64_Rela>(), rustix::param::page_size());
        // SAFETY: the loader has read these relocations, and written the slot that each names. A
        // page of such slots holds no code.
        unsafe {
            for relocation in std::slice::from_raw_parts(table as *const libc::Elf64_Rela, count) {
                let slot = (self.base + relocation.r_offset as usize) as *mut usize;
                let start = slot.map_addr(|address| address / page * page).cast();
                if *slot == from
                    && mprotect(start, page, MprotectFlags::READ | MprotectFlags::WRITE).is_ok()
                {
                    slot.write(to);
                }
            }
        }
    }
}

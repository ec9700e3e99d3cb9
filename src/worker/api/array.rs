use std::rc::Rc;

use super::communicator::Communicator;
use super::error::Error;
use crate::model::Datatype;
use crate::native::memory::{Allocation, Span};
use crate::native::runtime::Space;

mod sealed {
    pub trait Sealed: Copy {
        const DATATYPE: super::Datatype;

        fn write(self, bytes: &mut [u8]);
        fn read(bytes: &[u8]) -> Self;
    }
}

/// A type that a [`DeviceArray`] can hold: `i8`, `u8`, the 32- and 64-bit integers, `f32`, `f64`,
/// and `f16` and `bf16` of the `half` crate.
pub trait Element: sealed::Sealed {}

macro_rules! elements {
    ($($type:ty = $datatype:ident),+) => {$(
        impl Element for $type {}

        impl sealed::Sealed for $type {
            const DATATYPE: Datatype = Datatype::$datatype;

            fn write(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }

            fn read(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().expect("a chunk is one element long"))
            }
        }
    )+};
}

elements!(
    i8 = I8,
    u8 = U8,
    i32 = I32,
    u32 = U32,
    i64 = I64,
    u64 = U64,
    half::f16 = F16,
    half::bf16 = Bf16,
    f32 = F32,
    f64 = F64
);

type Reader<'comm, T> = Box<dyn Fn(Span) -> Result<Vec<T>, Error> + 'comm>;

/// Elements in the memory of this rank's GPU. The memory is given back when the test ends.
pub struct DeviceArray<'comm, T> {
    pub(super) memory: Rc<Allocation>,
    read: Reader<'comm, T>,
}

impl<T: Element> DeviceArray<'_, T> {
    pub fn len(&self) -> usize {
        self.memory.span().bytes() / size_of::<T>()
    }

    pub fn is_empty(&self) -> bool {
        self.memory.span().bytes() == 0
    }

    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        (self.read)(self.memory.span())
    }
}

impl Communicator<'_> {
    /// Copies `values` to a new array on this rank's GPU.
    pub fn array<T: Element>(&self, values: &[T]) -> Result<DeviceArray<'_, T>, Error> {
        let memory = self.with_rank(|rank| {
            let memory =
                Rc::new(Allocation::new(rank.runtime(), Space::Device, size_of_val(values))?);
            self.allocations.borrow_mut().push(memory.clone());
            rank.transfer.upload(memory.span(), rank.streams.main(), |offset, chunk| {
                let values = &values[offset as usize / size_of::<T>()..];
                let places = chunk.chunks_exact_mut(size_of::<T>());
                places.zip(values).for_each(|(bytes, value)| value.write(bytes));
            })?;
            rank.transfer.finish_uploads().map(|()| memory)
        })?;
        let read = Box::new(|span: Span| {
            let mut values = Vec::new();
            let keep =
                |_, chunk: &[u8]| values.extend(chunk.chunks_exact(size_of::<T>()).map(T::read));
            self.with_rank(|rank| rank.transfer.download(span, rank.streams.main(), keep))
                .map(|()| values)
        });
        Ok(DeviceArray { memory, read })
    }
}

//! `libcclcheck.so` as a C program sees it, across real processes.

use std::ffi::{c_int, c_void};
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

type Pointer = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
struct UniqueId([u8; 128]);

const I32: c_int = 2;
const E4M3: c_int = 10;
const SUM: c_int = 0;
const PROD: c_int = 1;
/// Set in a child process, to its rank and the bytes of the unique id.
const ROLE: &str = "ABI_TEST_ROLE";

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap().with_file_name("libcclcheck.so");
    // SAFETY: it is this package's own library.
    unsafe { Library::new(path) }.unwrap()
});

macro_rules! nccl {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: the types are NCCL's, and with a null stream the buffers outlive the work.
        unsafe {
            let entry = LIBRARY.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name));
            entry.unwrap()($($argument),*)
        }
    };
}

fn unique_id() -> UniqueId {
    let mut id = UniqueId([0; 128]);
    assert_eq!(nccl!(ncclGetUniqueId(&mut id => *mut UniqueId)), 0);
    id
}

struct Comm(Pointer);

impl Comm {
    fn try_init(ranks: c_int, id: UniqueId, rank: c_int) -> Result<Self, c_int> {
        let mut comm = null_mut();
        match nccl!(ncclCommInitRank(
            &mut comm => *mut Pointer, ranks => c_int, id => UniqueId, rank => c_int
        )) {
            0 => Ok(Self(comm)),
            status => Err(status),
        }
    }

    fn split(&self, color: c_int) -> Self {
        let mut child = null_mut();
        let status = nccl!(ncclCommSplit(
            self.0 => Pointer, color => c_int, 0 => c_int, &mut child => *mut Pointer,
            null_mut() => Pointer
        ));
        assert_eq!(status, 0);
        Self(child)
    }

    fn all_reduce<T>(&self, mut data: Vec<T>, datatype: c_int, op: c_int) -> Result<Vec<T>, c_int> {
        let buffer = data.as_mut_ptr().cast();
        match nccl!(ncclAllReduce(
            buffer => Pointer, buffer => Pointer, data.len() => usize, datatype => c_int,
            op => c_int, self.0 => Pointer, null_mut() => Pointer
        )) {
            0 => Ok(data),
            status => Err(status),
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        let status = match std::thread::panicking() {
            true => nccl!(ncclCommAbort(self.0 => Pointer)),
            false => nccl!(ncclCommDestroy(self.0 => Pointer)),
        };
        assert_eq!(status, 0);
    }
}

/// The rank and the id, if this process is a child.
fn role() -> Option<(c_int, UniqueId)> {
    let (rank, id): (c_int, Vec<u8>) = serde_json::from_str(&std::env::var(ROLE).ok()?).unwrap();
    Some((rank, UniqueId(id.try_into().unwrap())))
}

/// Runs the current test again in a child process.
fn spawn(rank: c_int, id: UniqueId, variables: &[(&str, &str)]) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(ROLE, serde_json::to_string(&(rank, &id.0[..])).unwrap())
        .envs(variables.iter().copied())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn output_of(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    text
}

/// Runs `body` in a process for each rank, with an id from this one. Gives their output.
fn in_processes(ranks: c_int, variables: &[(&str, &str)], body: fn(c_int, Comm)) -> Vec<String> {
    if let Some((rank, id)) = role() {
        body(rank, Comm::try_init(ranks, id, rank).unwrap());
        return Vec::new();
    }
    let id = unique_id();
    let children: Vec<_> = (0..ranks).map(|rank| spawn(rank, id, variables)).collect();
    children.into_iter().map(output_of).collect()
}

#[test]
fn the_library_names_itself_and_has_both_spellings() {
    let mut version = 0;
    assert_eq!((nccl!(ncclGetVersion(&mut version => *mut c_int)), version), (0, 22803));
    assert_eq!(nccl!(cclcheckReference()), 1);
    for name in ["ncclAlltoAll", "ncclAllToAll", "ncclAlltoAllv", "ncclAllToAllv"] {
        // SAFETY: the symbol is not used.
        assert!(unsafe { LIBRARY.get::<Pointer>(name) }.is_ok(), "{name}");
    }
}

#[test]
fn processes_reduce_and_split() {
    in_processes(3, &[], |rank, comm| {
        let input = || (0..500_001).map(|index| index * (rank + 1)).collect::<Vec<i32>>();
        let times = |factor: i32| Ok((0..500_001).map(|index| index * factor).collect());
        assert!(comm.all_reduce(input(), I32, SUM) == times(6));
        assert!(
            comm.split(rank % 2).all_reduce(input(), I32, SUM) == times([4, 2, 4][rank as usize])
        );
    });
}

#[test]
fn a_put_reaches_another_process() {
    in_processes(2, &[], |rank, comm| {
        #[repr(align(4096))]
        struct Page([c_int; 2]);
        let (mut page, mut window, peer) = (Page([rank + 10, 0]), null_mut(), 1 - rank);
        let buffer = page.0.as_mut_ptr().cast();
        let registered = nccl!(ncclCommWindowRegister(
            comm.0 => Pointer, buffer => Pointer, 8 => usize, &mut window => *mut Pointer,
            1 => c_int
        ));
        let put = nccl!(ncclPutSignal(
            buffer => Pointer, 1 => usize, I32 => c_int, peer => c_int, window => Pointer,
            4 => usize, 0 => c_int, 0 => c_int, 0 => c_int, comm.0 => Pointer, null_mut() => Pointer
        ));
        let waited = nccl!(ncclWaitSignal(
            1 => c_int, &[1, peer, 0, 0] => &[c_int; 4], comm.0 => Pointer, null_mut() => Pointer
        ));
        assert_eq!(([registered, put, waited], page.0), ([0; 3], [rank + 10, peer + 10]));
    });
}

#[test]
fn an_abort_reaches_another_process() {
    in_processes(2, &[], |rank, comm| {
        if rank == 0 {
            assert_eq!(comm.all_reduce(vec![1], I32, SUM), Err(6));
        } else {
            assert_eq!(nccl!(ncclCommAbort(comm.0 => Pointer)), 0);
            std::mem::forget(comm);
        }
    });
}

#[test]
fn variables_choose_fp8_and_logging() {
    let variables = [("CCLCHECK_REFERENCE_FP8", "fnuz"), ("NCCL_DEBUG", "INFO")];
    let outputs = in_processes(2, &variables, |_, comm| {
        assert_eq!(comm.all_reduce(vec![0x40u8], E4M3, PROD), Ok(vec![0x40]));
        assert_eq!(comm.all_reduce(vec![0u8], 99, SUM), Err(4));
    });
    for (rank, output) in outputs.iter().enumerate() {
        assert!(output.contains(&format!("rank {rank} nranks 2 - Init COMPLETE")), "{output}");
        assert!(output.contains("NCCL WARN ncclAllReduce: invalid datatype 99"), "{output}");
    }
}

#[test]
fn an_unknown_fp8_encoding_is_refused() {
    if role().is_some() {
        return assert_eq!(Comm::try_init(1, unique_id(), 0).err(), Some(4));
    }
    let variables = [("CCLCHECK_REFERENCE_FP8", "fnus"), ("NCCL_DEBUG", "warn")];
    assert!(output_of(spawn(0, UniqueId([0; 128]), &variables)).contains("did you mean `fnuz`"));
}

#[test]
fn communicators_leave_nothing_behind() {
    if role().is_none() {
        // In a process of its own, where no other test opens anything.
        return drop(output_of(spawn(0, UniqueId([0; 128]), &[])));
    }
    let held = || {
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
        // SAFETY: it only reads the allocator's counters.
        (descriptors, maps, unsafe { libc::mallinfo2() }.uordblks)
    };
    let rank = |id, rank| {
        let child = Comm::try_init(2, id, rank).unwrap().split(0);
        assert_eq!(child.all_reduce(vec![rank + 1], I32, SUM), Ok(vec![3]));
    };
    let cycles = |cycles| {
        for id in std::iter::repeat_with(unique_id).take(cycles) {
            let peer = std::thread::spawn(move || rank(id, 1));
            rank(id, 0);
            peer.join().unwrap();
        }
        held()
    };
    let (before, after) = (cycles(50), cycles(1000));
    assert_eq!((after.0, after.1), (before.0, 0));
    // The allocator's caches vary, but by less than its smallest block for each cycle.
    assert!(after.2 < before.2 + 1000 * 16, "the heap grew from {} to {}", before.2, after.2);
}

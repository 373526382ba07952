//! The system calls that no sandbox allows, whatever its mechanism.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen::Dword, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// On x86-64 each call can also be made under a second number.
const X32: i64 = 0x4000_0000;
const SOCKET_KIND: u64 = 0xf;

/// Builds the filter. `internet` allows IP sockets. Unix sockets stay closed even then: they lead to Docker, to key
/// agents and to the executor, and no read-only mount keeps a process from connecting to one.
pub fn seccomp_filter(internet: bool) -> io::Result<BpfProgram> {
    let build = || -> Result<BpfProgram, seccompiler::BackendError> {
        let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        let is_none_of =
            families.iter().map(|family| SeccompCondition::new(0, Dword, SeccompCmpOp::Ne, *family as u64));
        let sockets =
            if internet { vec![SeccompRule::new(is_none_of.collect::<Result<_, _>>()?)?] } else { Vec::new() };
        // A pair of streams is just a pipe. Any other kind can be pointed at another socket.
        let is_kind = |kind: i32| {
            SeccompRule::new(vec![SeccompCondition::new(1, Dword, SeccompCmpOp::MaskedEq(SOCKET_KIND), kind as u64)?])
        };
        let mut refused = BTreeMap::from([
            (libc::SYS_socket, sockets),
            (libc::SYS_socketpair, vec![is_kind(libc::SOCK_DGRAM)?, is_kind(libc::SOCK_RAW)?]),
        ]);
        // io_uring opens sockets without `socket`, and the kernel's keyrings hold credentials.
        refused.extend(
            [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]
                .map(|call| (call, Vec::new())),
        );
        if cfg!(target_arch = "x86_64") {
            refused.extend(refused.clone().into_keys().map(|call| (call | X32, Vec::new())));
        }
        let denied = SeccompAction::Errno(libc::EPERM as u32);
        SeccompFilter::new(refused, SeccompAction::Allow, denied, std::env::consts::ARCH.try_into()?)?.try_into()
    };
    build().map_err(io::Error::other)
}

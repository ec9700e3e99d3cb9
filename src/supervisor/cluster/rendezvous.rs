//! How the tasks find each other. The leader listens only until all have come.

use std::collections::BTreeMap;
use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::admission::Secret;
use super::link::Link;
use super::message::{Greeting, Introduction, VERSION};
use crate::model::{Launch, Rendezvous};
use crate::supervisor::interruption;
use crate::wire::{read_frame, write_frame};

const PAUSE: Duration = Duration::from_millis(10);
const TIME_TO_CONNECT: Duration = Duration::from_secs(2);
/// Strangers beyond this many wait in the kernel's queue until one has timed out.
const MOST_AT_THE_DOOR: usize = 256;

type Arrival = (Arc<Link>, Greeting);

/// Those who came, in task order, and whether that was everyone.
pub fn host(
    launch: &Launch,
    patience: Duration,
    silence: Duration,
) -> (Vec<Arrival>, Result<(), String>) {
    let mut arrivals = BTreeMap::new();
    let complete = receive_all(launch, patience, silence, &mut arrivals);
    (arrivals.into_values().collect(), complete)
}

fn receive_all(
    launch: &Launch,
    patience: Duration,
    silence: Duration,
    arrivals: &mut BTreeMap<u32, Arrival>,
) -> Result<(), String> {
    let (secret, listener) = (Arc::new(Secret::of(launch)?), listen(&launch.rendezvous.clone()?)?);
    let (sender, admitted) = mpsc::channel();
    let (start, mut refused) = (Instant::now(), 0);
    while arrivals.len() + 1 < launch.tasks as usize {
        while Arc::strong_count(&secret) <= MOST_AT_THE_DOOR
            && let Ok((peer, _)) = listener.accept()
        {
            let (secret, sender) = (secret.clone(), sender.clone());
            let _ = std::thread::Builder::new()
                .spawn(move || sender.send(receive(peer, &secret)).is_ok());
        }
        match admitted.recv_timeout(PAUSE) {
            Ok(Ok((peer, greeting))) => {
                let (task, host) = (greeting.task, greeting.host.clone());
                if task == 0 || arrivals.contains_key(&task) {
                    return Err(format!("two tasks say that they are task {task}, one on {host}"));
                }
                let link =
                    Link::open(peer, task, host, silence).map_err(|error| error.to_string())?;
                arrivals.insert(task, (link, greeting));
            }
            Ok(Err(error)) => refused += u32::from(error.kind() == io::ErrorKind::PermissionDenied),
            Err(_) => {}
        }
        if start.elapsed() > patience || interruption().is_some() {
            let absent = (1..launch.tasks).filter(|task| !arrivals.contains_key(task));
            let absent: Vec<String> = absent.map(|task| format!("task {task}")).collect();
            let hint = if refused > 0 { "; a peer with another secret was refused" } else { "" };
            return Err(format!(
                "{} never arrived in {:.0?}{hint}",
                absent.join(", "),
                start.elapsed()
            ));
        }
    }
    Ok(())
}

fn listen(rendezvous: &Rendezvous) -> Result<TcpListener, String> {
    let Rendezvous { host, ports, listens_everywhere } = rendezvous;
    let interface = if *listens_everywhere { "0.0.0.0" } else { host.as_str() };
    let mut listener = Err(io::ErrorKind::AddrNotAvailable.into());
    for &port in ports {
        listener = listener.or_else(|_| TcpListener::bind((interface, port)));
    }
    let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| {
        format!("task 0 cannot listen on {host} ({error}); give --rendezvous HOST[:PORT]")
    })
}

fn receive(peer: TcpStream, secret: &Secret) -> io::Result<(TcpStream, Greeting)> {
    peer.set_nonblocking(false)?;
    secret.admit(&peer)?;
    peer.set_read_timeout(Some(TIME_TO_CONNECT))?;
    let Introduction { version, task, host } = read_frame(&peer)?;
    if version == VERSION {
        return read_frame(&peer).map(|greeting| (peer, greeting));
    }
    let readiness = Err(format!("it has cclcheck {version}, but task 0 has {VERSION}"));
    Ok((peer, Greeting { task, tasks: 0, local_task: 0, host, readiness }))
}

/// Tries until the leader is there.
pub fn visit(
    launch: &Launch,
    greeting: &Greeting,
    patience: Duration,
) -> Result<TcpStream, String> {
    let (secret, Rendezvous { host, ports, .. }) =
        (Secret::of(launch)?, launch.rendezvous.clone()?);
    let attempt = |port: u16| {
        let mut leader = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (host.as_str(), port).to_socket_addrs()? {
            leader = leader.or_else(|_| TcpStream::connect_timeout(&address, TIME_TO_CONNECT));
        }
        let leader: TcpStream = leader?;
        secret.apply(&leader)?;
        let (version, task, host) = (VERSION.to_owned(), greeting.task, greeting.host.clone());
        write_frame(&leader, &Introduction { version, task, host })?;
        write_frame(&leader, greeting).map(|()| leader)
    };
    let start = Instant::now();
    let mut reason = io::Error::from(io::ErrorKind::ConnectionRefused);
    for &port in ports.iter().cycle() {
        match attempt(port) {
            Ok(leader) => return Ok(leader),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(error) => reason = error,
        }
        if start.elapsed() > patience || interruption().is_some() {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    Err(format!(
        "task {} found no task 0 at {host} in {:.0?}: {reason}",
        launch.task,
        start.elapsed()
    ))
}

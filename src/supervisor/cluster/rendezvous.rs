//! How the tasks find each other. The leader listens only until all have come.

use std::collections::BTreeMap;
use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::admission::Secret;
use super::link::Link;
use super::message::{Greeting, Introduction, VERSION, difference};
use crate::model::{Launch, Rendezvous};
use crate::supervisor::interrupt::interruption;
use crate::supervisor::pool::deadlines::Timeouts;
use crate::wire::{read_frame, write_frame};

const PAUSE: Duration = Duration::from_millis(10);
const TIME_TO_CONNECT: Duration = Duration::from_secs(2);
/// Strangers beyond this many wait in the kernel's queue until one has timed out.
const MOST_AT_THE_DOOR: usize = 256;
const TIME_TO_ARRIVE: Duration = Duration::from_secs(90);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

type Arrival = (Arc<Link>, Greeting);

pub fn time_to_arrive(timeouts: Timeouts) -> Duration {
    timeouts.start_up.unwrap_or(TIME_TO_ARRIVE)
}

/// Shorter than a case's deadline, so that a cut link is not taken for a hung rank.
pub fn longest_silence(timeouts: Timeouts) -> Duration {
    let share = timeouts.general.map_or(LONGEST_SILENCE, |timeout| timeout / 4 * 3);
    share.clamp(Duration::from_secs(1), LONGEST_SILENCE)
}

/// Those who came, in task order, and whether that was everyone.
pub fn host(
    launch: &Launch,
    own: &Greeting,
    patience: Duration,
    silence: Duration,
) -> (Vec<Arrival>, Result<(), String>) {
    let mut arrivals = BTreeMap::new();
    let complete = receive_all(launch, own, patience, silence, &mut arrivals);
    (arrivals.into_values().collect(), complete)
}

fn receive_all(
    launch: &Launch,
    own: &Greeting,
    patience: Duration,
    silence: Duration,
    arrivals: &mut BTreeMap<u32, Arrival>,
) -> Result<(), String> {
    let (secret, listener) = (Arc::new(Secret::of(launch)?), listen(&launch.rendezvous.clone()?)?);
    refuse_twin(launch, own, &secret, &listener)?;
    let (sender, admitted) = mpsc::channel();
    let (start, mut hint) = (Instant::now(), String::new());
    while arrivals.len() + 1 < launch.tasks as usize {
        while Arc::strong_count(&secret) <= MOST_AT_THE_DOOR
            && let Ok((peer, _)) = listener.accept()
        {
            let (secret, sender) = (secret.clone(), sender.clone());
            let _ = std::thread::Builder::new()
                .spawn(move || sender.send(receive(peer, &secret)).is_ok());
        }
        match admitted.recv_timeout(PAUSE) {
            // It may belong to another job on this host, and goes on to the next port.
            Ok(Ok((peer, greeting)))
                if launch.is_anonymous
                    && let Some(difference) = difference(own, &greeting) =>
            {
                let _ = write_frame(&peer, &false);
                if greeting.task > 0 {
                    hint = format!("; {difference}");
                }
            }
            Ok(Ok((peer, greeting))) => {
                let _ = write_frame(&peer, &true);
                let (task, host) = (greeting.task, greeting.host.clone());
                if task == 0 || arrivals.contains_key(&task) {
                    return Err(format!("two tasks say that they are task {task}, one on {host}"));
                }
                let link =
                    Link::open(peer, task, host, silence).map_err(|error| error.to_string())?;
                arrivals.insert(task, (link, greeting));
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                hint = "; a peer with another secret was refused".to_owned();
            }
            _ => {}
        }
        if start.elapsed() > patience || interruption().is_some() {
            let absent = (1..launch.tasks).filter(|task| !arrivals.contains_key(task));
            let absent: Vec<String> = absent.map(|task| format!("task {task}")).collect();
            return Err(format!(
                "{} never arrived in {:.0?}{hint}",
                absent.join(", "),
                start.elapsed()
            ));
        }
    }
    Ok(())
}

/// The tasks of two jobs that are alike in everything could not be told apart, so both end.
fn refuse_twin(
    launch: &Launch,
    own: &Greeting,
    secret: &Secret,
    listener: &TcpListener,
) -> Result<(), String> {
    let Rendezvous { host, ports, .. } = launch.rendezvous.clone()?;
    let own_port = listener.local_addr().map_or(0, |address| address.port());
    let mut taken = ports.into_iter().take_while(|&port| port != own_port);
    if launch.is_anonymous
        && own.readiness.is_ok()
        && taken.any(|port| knock(&host, port, secret, own).is_ok())
    {
        return Err(
            "a job just like this one is starting here; give each a --rendezvous port".into()
        );
    }
    Ok(())
}

fn knock(host: &str, port: u16, secret: &Secret, greeting: &Greeting) -> io::Result<TcpStream> {
    let mut leader = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        leader = leader.or_else(|_| TcpStream::connect_timeout(&address, TIME_TO_CONNECT));
    }
    let leader: TcpStream = leader?;
    secret.apply(&leader)?;
    let (version, task, host) = (VERSION.to_owned(), greeting.task, greeting.host.clone());
    write_frame(&leader, &Introduction { version, task, host })?;
    write_frame(&leader, greeting)?;
    let is_welcome: bool = read_frame(&leader)?;
    is_welcome.then_some(leader).ok_or(io::Error::other("that one has another library or plan"))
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
    Ok((peer, Greeting { task, tasks: 0, local_task: 0, host, process: 0, readiness }))
}

/// Tries until the leader is there.
pub fn visit(
    launch: &Launch,
    greeting: &Greeting,
    patience: Duration,
) -> Result<TcpStream, String> {
    let (secret, Rendezvous { host, ports, .. }) =
        (Secret::of(launch)?, launch.rendezvous.clone()?);
    let start = Instant::now();
    let mut reason = io::Error::from(io::ErrorKind::ConnectionRefused);
    for &port in ports.iter().cycle() {
        match knock(&host, port, &secret, greeting) {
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

//! Infers the groups that a log does not show.

use std::collections::HashSet;

use crate::import::job::{Catalogue, Event, Kind};

/// A longer run of collectives with one `opCount` more likely had no work for the proxy.
const MOST_COLLECTIVES: usize = 64;

/// `opCount` advances with each launch that uses the network, so calls that share one were launched
/// together. Where it never advances, only a message to oneself gives a group away.
pub fn infer(events: &mut [Event], catalogue: &Catalogue) {
    let shape = |event: &Event| catalogue.shapes[event.shape as usize];
    let advancing: HashSet<u32> =
        events.iter().filter(|it| it.sequence > 0).map(|it| shape(it).seat).collect();
    let kin = |event: &Event| {
        (shape(event).seat, shape(event).kind.is_message(), event.sequence, event.group)
    };
    // The reader numbers its groups from 1 up.
    let (mut start, mut group, mut ways) = (0, u32::MAX, HashSet::new());
    while let Some(first) = events.get(start) {
        let (seat, is_message, _, recorded) = kin(first);
        ways.clear();
        let joins = |event: &&Event| {
            kin(event) == kin(first)
                && (!is_message || ways.insert((shape(event).kind, shape(event).other)))
        };
        let length = events[start..].iter().take_while(joins).count();
        let is_group = match is_message {
            true => {
                advancing.contains(&seat)
                    || ways.contains(&(Kind::Send, Some(catalogue.seats[seat as usize].own)))
            }
            false => advancing.contains(&seat) && length <= MOST_COLLECTIVES,
        };
        if is_group && length > 1 && recorded == 0 {
            events[start..start + length].iter_mut().for_each(|event| event.group = group);
            group -= 1;
        }
        start += length;
    }
}

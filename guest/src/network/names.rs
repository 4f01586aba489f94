//! A made-up address for each name that the host allows, so that a connection to it says which
//! name was meant. The real addresses never reach the guest.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

/// How long the host's word on a name is reused. It decides each connection afresh.
pub const FRESH: Duration = Duration::from_secs(10);

const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();
/// Past this many, the oldest name gives up its address.
const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct Names {
    by_index: Vec<Vec<u8>>,
    by_name: BTreeMap<Vec<u8>, (usize, Instant)>,
    added: usize,
}

fn address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST + index as u32)
}

impl Names {
    pub fn confirm(&mut self, name: &[u8]) -> Ipv4Addr {
        let index = match self.by_name.get(name) {
            Some(&(index, _)) => index,
            None => self.add(name),
        };
        self.by_name.insert(name.into(), (index, Instant::now()));
        address(index)
    }

    fn add(&mut self, name: &[u8]) -> usize {
        let index = self.added % MAX_NAMES;
        self.added += 1;
        match self.by_index.get_mut(index) {
            Some(oldest) => drop(self.by_name.remove(&std::mem::replace(oldest, name.into()))),
            None => self.by_index.push(name.into()),
        }
        index
    }

    pub fn fresh(&self, name: &[u8]) -> Option<Ipv4Addr> {
        let &(index, confirmed) = self.by_name.get(name)?;
        (confirmed.elapsed() < FRESH).then(|| address(index))
    }

    /// What to tell the host: the name that this address stands for, or else the address.
    pub fn host(&self, address: IpAddr) -> Vec<u8> {
        let name = match address {
            IpAddr::V4(v4) => self.by_index.get(v4.to_bits().wrapping_sub(FIRST) as usize),
            IpAddr::V6(_) => None,
        };
        name.cloned().unwrap_or_else(|| address.to_string().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_the_table_has_gone_round() {
        let mut names = Names::default();
        let first = names.confirm(b"first");
        for number in 1..MAX_NAMES {
            names.confirm(number.to_string().as_bytes());
        }
        assert_eq!((names.confirm(b"first"), names.host(first.into())), (first, b"first".into()));
        assert_eq!((names.confirm(b"last"), names.fresh(b"first")), (first, None));
        assert_eq!(names.host([192, 0, 2, 7].into()), b"192.0.2.7");
    }
}

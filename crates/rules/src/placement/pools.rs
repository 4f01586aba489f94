//! How a pool is divided among nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandboxrun_crds::Bytes;

/// A node that could keep warm VMs. An idle VM uses no CPU, so only memory counts.
#[derive(Clone, Copy, Debug)]
pub struct PoolHost {
    /// Its capacity, less other pools.
    pub room: Bytes,
    /// What its runs take of that now.
    pub used: Bytes,
    pub has_template: bool,
}

/// Each host's share of `size` VMs of `vm` bytes. The shares fall short if there is no more room.
///
/// Shares are even, and go first where memory is free now. The rest go where runs are in the way,
/// to be filled when those end.
pub fn spread(size: u32, vm: Bytes, hosts: &[PoolHost]) -> Vec<u32> {
    let turn = |index: usize, share: u32| {
        let PoolHost { room, used, has_template } = hosts[index];
        let (needed, free) =
            (Bytes(vm.0.saturating_mul(u64::from(share) + 1)), room.saturating_sub(used));
        // Free memory only chooses among new hosts, or a pool would move with every run.
        let tie = Reverse(if has_template { Bytes(0) } else { free });
        (needed <= room).then_some(Reverse((needed > free, share, !has_template, tie, index)))
    };
    let mut shares = vec![0; hosts.len()];
    let mut turns: BinaryHeap<_> = (0..hosts.len()).filter_map(|index| turn(index, 0)).collect();
    for _ in 0..size {
        let Some(Reverse((.., index))) = turns.pop() else { break };
        shares[index] += 1;
        turns.extend(turn(index, shares[index]));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_is_even_within_room_and_moves_only_to_free_memory() {
        let host = |room, used, has_template| PoolHost {
            room: Bytes(room),
            used: Bytes(used),
            has_template,
        };
        let cases: [(u32, &[PoolHost], &[u32]); 7] = [
            (5, &[host(90, 0, false), host(90, 0, true)], &[2, 3]),
            (5, &[host(10, 0, true), host(90, 0, true)], &[1, 4]),
            (9, &[host(25, 0, true), host(9, 0, true)], &[2, 0]),
            (2, &[host(90, 85, true), host(90, 0, false)], &[0, 2]),
            (2, &[host(90, 90, true)], &[2]),
            (1, &[host(90, 50, true), host(90, 0, true), host(99, 0, false)], &[1, 0, 0]),
            (3, &[], &[]),
        ];
        for (size, hosts, shares) in cases {
            assert_eq!(spread(size, Bytes(10), hosts), shares, "{size} over {hosts:?}");
        }
    }
}

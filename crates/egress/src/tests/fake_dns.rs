use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;

/// Gives 127.0.0.1 for any name that it was not told about. Nothing may be cached.
pub struct FakeDns {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    names: HashMap<String, Vec<Ipv4Addr>>,
    asked: Vec<String>,
}

impl FakeDns {
    pub async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let dns = Self { address: socket.local_addr().unwrap(), zone: Arc::default() };
        let zone = dns.zone.clone();
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((_, client)) = socket.recv_from(&mut query).await {
                let reply = zone.lock().unwrap().answer(&query);
                socket.send_to(&reply, client).await.unwrap();
            }
        });
        dns
    }

    /// Each is the last byte of a loopback address. With none, there is no such name.
    pub fn set(&self, name: &str, addresses: &[u8]) {
        let addresses = addresses.iter().map(|last| Ipv4Addr::new(127, 0, 0, *last)).collect();
        self.zone.lock().unwrap().names.insert(name.into(), addresses);
    }

    /// Each name once.
    pub fn asked(&self) -> Vec<String> {
        self.zone.lock().unwrap().asked.clone()
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Vec<u8> {
        let (mut labels, mut at) = (Vec::new(), 12);
        while let length @ 1.. = usize::from(query[at]) {
            labels.push(str::from_utf8(&query[at + 1..][..length]).unwrap());
            at += 1 + length;
        }
        let name = labels.join(".");
        let mut addresses = self.names.get(&name).cloned().unwrap_or(vec![Ipv4Addr::LOCALHOST]);
        if !self.asked.contains(&name) {
            self.asked.push(name);
        }
        let code = if addresses.is_empty() { 3 } else { 0 };
        let wants_ipv4 = query[at + 2] == 1;
        addresses.retain(|_| wants_ipv4);
        let header = [0x81, 0x80 | code, 0, 1, 0, addresses.len() as u8, 0, 0, 0, 0];
        let mut reply = [&query[..2], &header, &query[12..at + 5]].concat();
        for address in addresses {
            reply.extend(b"\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04");
            reply.extend(address.octets());
        }
        reply
    }
}

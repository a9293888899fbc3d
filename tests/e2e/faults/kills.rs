//! `kill -9` at any moment, while several clients work as fast as they can on an ordinary store.

use std::thread;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::client::Client;
use super::server::{Server, eventually};
use super::step::{Kind, Step};

#[test]
fn nothing_is_lost_to_kills_under_load() {
    run(0, 3);
}

pub fn run(seed: u64, kills: u32) {
    println!("The kills have the seed {seed}. To repeat them: SLUICER_SEED={seed} SLUICER_SEEDS=0");
    let (mut server, mut random, started) = (Server::started(), StdRng::seed_from_u64(seed), Instant::now());
    let mut clients = ["north", "south", "west"].map(|name| Client::set_up(&server, name, random.random()));
    let mut acknowledged = 0;
    for _ in 0..kills {
        let interrupted = thread::scope(|scope| {
            let workers = clients.each_mut().map(|client| scope.spawn(|| work_until_killed(client, &server)));
            thread::sleep(Duration::from_millis(random.random_range(20..400)));
            server.process.kill();
            workers.map(|worker| worker.join().unwrap())
        });
        server.start();
        for (client, (steps, in_doubt)) in clients.iter_mut().zip(interrupted) {
            acknowledged += steps;
            client.check_in_doubt(&server, &in_doubt);
            eventually(|| client.send(&server, &in_doubt));
            client.check(&server);
        }
    }
    println!("{kills} kills took {:.0?}, with {acknowledged} steps acknowledged between them.", started.elapsed());
}

/// Gives the number of steps that were acknowledged, and the one that was not.
fn work_until_killed(client: &mut Client, server: &Server) -> (u32, Step) {
    let mut steps = 0;
    loop {
        let kind = Kind::random(&mut client.random);
        let step = client.plan(kind);
        if let Err(refusal) = client.send(server, &step) {
            assert!(server.process.was_killed(), "{kind:?} failed on a sound server: {refusal}");
            return (steps, step);
        }
        steps += 1;
    }
}

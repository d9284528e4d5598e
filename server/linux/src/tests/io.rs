//! Files and sockets, beyond the contract.

use std::collections::VecDeque;
use std::fs;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::join;
use skidway_host::contract::Case;
use skidway_host::contract::network::{pair, receive, send};
use skidway_host::{BLOCK, Budget, Chunk, OpenMode, WriteMode};
use socket2::{Domain, Type};

use super::{blocks, create, on_a_shard};
use crate::DataDir;
use crate::blocking::BlockingPool;
use crate::reactor::current_reactor;

/// The open flags of each descriptor that this process has for `path`.
fn descriptors_for(path: &Path) -> Vec<i32> {
    let flags = |entry: fs::DirEntry| {
        fs::read_link(entry.path()).ok().filter(|it| it == path)?;
        let info = Path::new("/proc/self/fdinfo").join(entry.file_name());
        let info = fs::read_to_string(info).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        i32::from_str_radix(octal.trim(), 8).ok()
    };
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    entries.flatten().filter_map(flags).collect()
}

#[test]
fn a_file_is_direct_and_closes_after_its_last_operation() {
    on_a_shard!(async |host, site| {
        let path = site.dir.canonicalize().unwrap().join("file");
        let file = host.disk.open(&path, OpenMode::Create).await.unwrap();
        let is_direct = descriptors_for(&path)[0] & libc::O_DIRECT != 0;
        assert_eq!(is_direct, DataDir::existing(&site.dir).unwrap().missing_feature.is_none());
        let write = file.write(0, vec![blocks(1).bytes()], WriteMode::Flushed);
        drop(file);
        write.await.unwrap();
        while !descriptors_for(&path).is_empty() {
            host.sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn a_file_is_unreachable_only_without_a_name_and_without_another_descriptor() {
    on_a_shard!(async |host, site| {
        let (path, backup) = (site.dir.join("file"), site.dir.join("backup"));
        let file = host.disk.open(&path, OpenMode::Create).await.unwrap();
        fs::hard_link(&path, &backup).unwrap();
        fs::remove_file(&path).unwrap();
        assert!(!file.is_unreachable().await.unwrap());
        let reader = fs::File::open(&backup).unwrap();
        fs::remove_file(&backup).unwrap();
        assert!(!file.is_unreachable().await.unwrap());
        drop(reader);
        // Another test's child has the descriptor too, between its `fork` and its `exec`.
        for _ in 0..10_000 {
            if file.is_unreachable().await.unwrap() {
                return;
            }
            host.sleep(Duration::from_millis(1)).await;
        }
        panic!("the file system gives no lease");
    });
}

#[test]
fn what_only_some_disks_would_refuse_is_always_refused() {
    on_a_shard!(async |host, site| {
        let (file, data) = (create(&host, &site, "file").await, blocks(2));
        for (position, range) in [(512, 0..BLOCK), (0, 0..512), (0, 512..512 + BLOCK)] {
            let write = file.write(position, vec![data.slice(range)], WriteMode::Written);
            assert_eq!(write.await.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        let read = file.read(512, Chunk::new(1, &Budget::new(BLOCK))).await;
        assert_eq!(read.err().unwrap().kind(), ErrorKind::InvalidInput);
        assert_eq!(file.size().await.unwrap(), 0);
    });
}

#[test]
fn a_thread_ends_only_after_the_disk_operations_that_it_left() {
    let case = Case(|trial| {
        trial.thread(async |host, site| {
            let file = create(&host, &site, "draft").await;
            drop(file.write(0, vec![blocks(1).bytes(); 2000], WriteMode::Flushed));
            drop(host.disk.rename(&site.dir.join("draft"), &site.dir.join("file")));
        });
    });
    for io in super::backends() {
        let scratch = super::scratch_dir();
        super::run_in(io, DataDir::existing(scratch.path()).unwrap(), case);
        let written = fs::read(scratch.path().join("file")).unwrap();
        assert!(written == blocks(2000).as_slice());
    }
}

#[test]
fn a_buffered_write_counts_as_flushed_only_after_a_flush_and_none_succeeds_after_a_failure() {
    let case = Case(|trial| {
        trial.thread(async |host, site| {
            let file = create(&host, &site, "file").await;
            let write = |mode| file.write(0, vec![blocks(1).bytes()], mode);
            write(WriteMode::Written).await.unwrap();
            // Earlier writes are lost with it, so it must not pass for a disk that is merely full.
            let first = write(WriteMode::Flushed).await.unwrap_err();
            assert_eq!(first.kind(), ErrorKind::Other, "{first}");
            let second = file.flush().await.unwrap_err();
            assert!(second.to_string().contains("an earlier flush"), "{second}");
        });
    });
    let filtered = move || {
        super::forbid(libc::SYS_fdatasync, libc::ENOSPC);
        super::run_on(skidway_settings::IoChoice::Portable, true, case);
    };
    std::thread::spawn(filtered).join().unwrap();
}

#[test]
fn every_address_of_a_name_that_is_this_machines_gets_one_port() {
    use crate::bind_all;
    let addresses = ["[::1]:0", "192.0.2.1:0", "127.0.0.1:0", "127.0.0.2:0", "127.0.0.1:0"];
    let sockets = bind_all(&addresses.map(|it| it.parse().unwrap())).unwrap();
    let bound =
        Vec::from_iter(sockets.iter().map(|it| it.local_addr().unwrap().as_socket().unwrap()));
    assert_eq!(
        [bound[0].ip(), bound[1].ip()],
        [[127, 0, 0, 1], [127, 0, 0, 2]].map(std::net::IpAddr::from)
    );
    assert!(bound.iter().all(|it| it.port() == bound[0].port()));
    assert_eq!(bind_all(&bound[1..]).unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn a_port_that_is_freed_a_moment_later_is_taken() {
    on_a_shard!(async |host, _| {
        let lingering = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = lingering.local_addr().unwrap();
        let listening = host.network.listen(&address.to_string());
        drop(lingering);
        assert_eq!(listening.await.unwrap().local_address(), address);
    });
}

#[test]
fn a_port_is_not_shared_with_a_process_that_offers_to() {
    on_a_shard!(async |host, _| {
        let listener = host.network.listen("127.0.0.1:0").await.unwrap();
        let other = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        other.set_reuse_port(true).unwrap();
        let refusal = other.bind(&listener.local_address().into()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::AddrInUse);
    });
}

#[test]
fn a_name_is_resolved_to_listen_and_to_dial() {
    on_a_shard!(async |host, _| {
        let listener = host.network.listen("localhost:0").await.unwrap();
        let address = listener.local_address();
        let found = host.network.look_up("localhost").await.unwrap();
        assert!(found.iter().any(|it| it.ip() == address.ip()), "{found:?}");
    });
}

#[test]
fn calls_that_run_alone_hold_up_neither_each_other_nor_the_end_of_their_pool() {
    on_a_shard!(async |host, _| {
        let pool = Rc::new(BlockingPool::new("test", &"0".parse().unwrap(), 1).unwrap());
        host.spawn(pool.deliver_results());
        let (releases, stuck): (Vec<_>, Vec<_>) = (0..10).map(|_| mpsc::channel::<()>()).unzip();
        for call in stuck {
            drop(pool.run_alone(move || Ok(call.recv())));
        }
        assert_eq!(pool.run_alone(|| Ok(7)).await.unwrap(), 7);
        pool.finish();
        drop(releases);
    });
}

#[test]
fn a_busy_pool_runs_as_many_calls_at_once_as_it_may_have_helpers() {
    const CALLS: usize = 3 * crate::blocking::OWN_HELPERS;
    on_a_shard!(async |host, _| {
        let pool = Rc::new(BlockingPool::new("test", &"0".parse().unwrap(), CALLS).unwrap());
        host.spawn(pool.deliver_results());
        let all_running = std::sync::Arc::new(std::sync::Barrier::new(CALLS));
        let call = |_| {
            let all_running = all_running.clone();
            pool.run(move || Ok(all_running.wait().is_leader()))
        };
        let leaders = futures::future::try_join_all((0..CALLS).map(call)).await.unwrap();
        assert_eq!(leaders.iter().filter(|&&it| it).count(), 1);
        pool.finish();
    });
}

#[test]
fn a_drained_socket_is_known_to_be_so_without_another_call() {
    on_a_shard!(async |host, site| {
        let (client, server) = pair(&host, &site).await;
        let is_readable =
            || server.poll_readable(&mut Context::from_waker(Waker::noop())).is_ready();
        send(&*client, "one two").await.unwrap();
        assert_eq!(receive(&*server, 4).await, "one ");
        assert!(is_readable());
        assert_eq!(receive(&*server, 3).await, "two");
        assert!(!is_readable());
    });
}

#[test]
fn a_socket_that_always_has_more_lets_the_reactor_turn() {
    on_a_shard!(async |host, site| {
        let (client, server) = pair(&host, &site).await;
        send(&*client, vec![0; 1000]).await.unwrap();
        receive(&*server, 1).await;
        let before = current_reactor().turns();
        for _ in 0..100 {
            receive(&*server, 1).await;
        }
        assert!(current_reactor().turns() > before);
    });
}

#[test]
fn a_large_reply_goes_out_over_several_turns_of_the_reactor() {
    on_a_shard!(async |host, site| {
        let (client, server) = pair(&host, &site).await;
        let reply = Bytes::from_iter((0..1 << 20).map(|at| (at % 251) as u8));
        for pieces in [1, 16] {
            let pieces = reply.chunks(reply.len() / pieces);
            let mut queue = VecDeque::from_iter(pieces.map(|piece| reply.slice_ref(piece)));
            // What the last pass received would add to the socket's budget.
            host.system.yield_now().await;
            host.system.yield_now().await;
            let mut cx = Context::from_waker(Waker::noop());
            assert!(server.poll_send(&mut cx, &mut queue).is_pending());
            assert!(queue.iter().map(Bytes::len).sum::<usize>() >= reply.len() * 7 / 8);
            let rest = poll_fn(|cx| server.poll_send(cx, &mut queue));
            let (_, received) = join(rest, receive(&*client, reply.len())).await;
            assert!(received == reply);
        }
    });
}

#[test]
fn closing_with_a_request_unread_still_delivers_what_was_sent() {
    on_a_shard!(async |host, site| {
        let (client, server) = pair(&host, &site).await;
        send(&*client, "never read").await.unwrap();
        poll_fn(|cx| server.poll_readable(cx)).await;
        let offered = 64 << 20;
        let mut queue = VecDeque::from(vec![Bytes::from(vec![1; 1 << 20]); 64]);
        let (mut cx, mut sent) = (Context::from_waker(Waker::noop()), 0);
        loop {
            assert!(server.poll_send(&mut cx, &mut queue).is_pending());
            let total = offered - queue.iter().map(Bytes::len).sum::<usize>();
            if std::mem::replace(&mut sent, total) == total {
                break;
            }
            host.system.yield_now().await;
        }
        drop(server);
        assert_eq!(receive(&*client, sent + 1).await.len(), sent);
    });
}

#[test]
fn a_reset_wakes_the_reader_with_an_error() {
    on_a_shard!(async |host, _| {
        let listener = host.network.listen("127.0.0.1:0").await.unwrap();
        let client = std::net::TcpStream::connect(listener.local_address()).unwrap();
        let server = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let reset = async move {
            host.sleep(Duration::from_millis(1)).await;
            socket2::Socket::from(client).set_linger(Some(Duration::ZERO))
        };
        let mut buffer = BytesMut::with_capacity(1);
        let (received, _) = join(poll_fn(|cx| server.poll_recv(cx, &mut buffer, 1)), reset).await;
        assert_eq!(received.unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_file_system_of_no_blocks_states_no_size() {
    on_a_shard!(async |host, _site| {
        assert_eq!(host.disk.space(Path::new("/proc")).await.unwrap(), None);
    });
}

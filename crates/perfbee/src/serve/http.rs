//! Connections and their limits. Each carries one request.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;

use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};

use super::routes::Routes;

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 8192;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
const TIME_TO_READ: Duration = Duration::from_secs(30);

struct Connection {
    task: JoinHandle<()>,
    /// The answer is being made. At any other time the connection waits for its client.
    is_working: Rc<Cell<bool>>,
}

pub async fn accept_forever(listener: TcpListener, routes: Rc<Routes>) -> Infallible {
    let mut connections: Vec<Connection> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or memory, which a pause may cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            // The slowest client makes room, so that slow ones cannot lock others out.
            routes.count_refusal();
            match connections.iter().position(|connection| !connection.is_working.get()) {
                Some(oldest) => connections.remove(oldest).task.abort(),
                None => {
                    turn_away(stream);
                    continue;
                }
            }
        }
        let is_working = Rc::new(Cell::new(false));
        let task = spawn_local(converse(stream, routes.clone(), is_working.clone()));
        connections.push(Connection { task, is_working });
        // Lets a request that has already arrived be read before a newer connection displaces it.
        tokio::task::yield_now().await;
    }
}

fn turn_away(stream: TcpStream) {
    let answer = format!(
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\n\
         the limit is {MOST_CONNECTIONS} connections\n"
    );
    // The client is being dropped whether or not it takes this.
    let _ = stream.into_std().and_then(|mut stream| stream.write_all(answer.as_bytes()));
}

async fn converse(stream: TcpStream, routes: Rc<Routes>, is_working: Rc<Cell<bool>>) {
    let answered = Notify::new();
    let service = service_fn(|request: Request<Incoming>| async {
        is_working.set(true);
        let response = routes.answer(request).await.unwrap_or_else(|refusal| {
            routes.count_refusal();
            refusal.into_response()
        });
        is_working.set(false);
        answered.notify_one();
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(LONGEST_HEAD)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let read_too_slowly = async {
        answered.notified().await;
        tokio::time::sleep(TIME_TO_READ).await;
    };
    tokio::select! {
        // hyper has answered a malformed or oversized request itself.
        outcome = connection => if outcome.is_err_and(|error| error.is_parse() || error.is_timeout()) {
            routes.count_refusal();
        },
        () = read_too_slowly => routes.count_refusal(),
    }
}

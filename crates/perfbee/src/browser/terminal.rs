//! Takes over the terminal, and gives it back however the program ends.

use std::io::{self, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use analysis::Recording;
use anyhow::{Context, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute, terminal};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

use super::draw;
use super::state::Browser;

const ENDING_SIGNALS: [i32; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
const INTERRUPT: KeyEvent = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
const REDRAW: KeyEvent = KeyEvent::new(KeyCode::Char('l'), KeyModifiers::CONTROL);
const INTERRUPTED: i32 = 128 + SIGINT;

pub struct Terminal {
    /// Its own `drop` would panic on a terminal that is gone.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    events: Receiver<Event>,
    signalled: Arc<AtomicBool>,
    /// The browser has changed since it was last drawn.
    pub is_dirty: bool,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        Self::try_open().inspect_err(|_| restore()).context("cannot use the terminal; try --stdio")
    }

    fn try_open() -> io::Result<Self> {
        let signalled = Arc::new(AtomicBool::new(false));
        for signal in ENDING_SIGNALS {
            signal_hook::flag::register(signal, signalled.clone())?;
        }
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        let screen =
            ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let (sender, events) = mpsc::channel();
        std::thread::Builder::new()
            .name("perfbee-keys".into())
            .spawn(move || read_keys(&sender))?;
        Ok(Self { screen, events, signalled, is_dirty: true })
    }

    /// Draws what has changed, and acts on the keys that come within `wait`. Returns false once
    /// the person has left, a signal has come, or the terminal is gone.
    pub fn turn(
        &mut self,
        browser: &mut Browser,
        recording: &Recording,
        mut wait: Duration,
    ) -> Result<bool> {
        loop {
            if self.signalled.load(Ordering::Relaxed) || !io::stdout().is_terminal() {
                return Ok(false);
            }
            if browser.screen.is_stale {
                // Debug information can take seconds to read.
                self.draw(browser)?;
                browser.refresh(recording);
                self.is_dirty = true;
            }
            // Keys that are waiting already come before the drawing.
            let event = match self.events.try_recv() {
                Ok(event) => event,
                Err(_) => {
                    if std::mem::take(&mut self.is_dirty) {
                        self.draw(browser)?;
                    }
                    match self.events.recv_timeout(std::mem::take(&mut wait)) {
                        Ok(event) => event,
                        Err(error) => return Ok(error == RecvTimeoutError::Timeout),
                    }
                }
            };
            self.is_dirty = true;
            match event {
                Event::Key(key) if key == REDRAW => {
                    let size = self.screen.size()?;
                    self.screen.resize(size.into())?;
                }
                Event::Key(key) if !browser.press(key) => return Ok(false),
                _ => {}
            }
        }
    }

    fn draw(&mut self, browser: &mut Browser) -> Result<()> {
        self.screen
            .draw(|frame| draw::draw(frame, browser))
            .context("cannot draw on the terminal")?;
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// On a thread of its own, since crossterm never returns from a terminal that has hung up.
fn read_keys(sender: &Sender<Event>) {
    let mut was_interrupted = false;
    while let Ok(event) = event::read() {
        // The first one is still waiting behind some long work.
        if event == Event::Key(INTERRUPT) && std::mem::replace(&mut was_interrupted, true) {
            restore();
            std::process::exit(INTERRUPTED);
        }
        if sender.send(event).is_err() {
            return;
        }
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

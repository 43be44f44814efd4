//! Reads the socket programs once a second, and names those at both ends for each report.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::{
    sockets::{Control, Endpoint, Link, Loss, Trace, Way, is_loopback},
    workload::WorkloadId,
};
use stallscope_model::{Call, Culprit, Moment, Period, Span, Traffic};

use super::{
    Config, NAME,
    figures::Figures,
    lasting::{self, Unread, Wait},
    metrics::{ANSWER, REPLY_WAIT},
    peers::Peers,
    programs::Programs,
    spans, targets,
};
use crate::platform::{
    Batch, Event, Problem, Sampling, Services, Session, Share, State,
    bpf::{Plain, parse, take_all},
    clock,
    watched::Watched,
    windows::{Step, Windows},
    workload::{LiveCulprit, Resolver, Scope, Workload},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// With more links than this, it reports early.
const MAX_LINKS: usize = 8192;
/// How old the list of listeners may be when a peer is in doubt, and when one merely is slow.
const URGENT_WALK: Duration = Duration::from_millis(900);
const USUAL_WALK: Duration = Duration::from_secs(30);
/// The walk visits every open file of the node, so it waits this many times as long as it took.
const WALK_PAUSE: u32 = 300;

pub struct Sockets {
    programs: Programs,
    resolver: Resolver,
    /// Its scope is the cgroups that the programs measure.
    measured: Resolver,
    peers: Peers,
    figures: Figures,
    looked: Moment,
    next_walk: Moment,
    /// The endpoints whose owners the last walk was to find.
    sought: FxHashSet<Endpoint>,
    /// Whether others are measured beside a target.
    has_context: bool,
    reached: FxHashSet<WorkloadId>,
    watched: Arc<Watched>,
    unread: Unread,
    windows: Windows,
    events: Option<Vec<Event>>,
    /// From a look between two reports.
    failure: Option<Problem>,
}

impl Sockets {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        let cgroups = services.measured_cgroups();
        let mut measured = services.resolver()?;
        measured.scope = cgroups.clone().unwrap_or(Scope::Node);
        let mut session = Self {
            resolver: services.resolver()?,
            measured,
            programs: Programs::load(config, services, cgroups.as_ref())?,
            peers: Peers::new(services.host.procfs.clone()),
            figures: Figures::default(),
            looked: clock::now(),
            next_walk: Moment::default(),
            sought: FxHashSet::default(),
            has_context: services.context.is_some(),
            reached: FxHashSet::default(),
            watched: Arc::clone(&services.watched),
            unread: Unread::default(),
            windows: Windows::default(),
            events: services.wants_events.then(Vec::new),
            failure: None,
        };
        session.programs.scope_map.update(&session.measured);
        session.reach();
        session.find_old_waits().map_err(State::Failed)?;
        // The pause is for walks that come again and again.
        session.next_walk = Moment::default();
        Ok(session)
    }

    /// What they have waited so far was before the measuring, and isn't counted.
    fn find_old_waits(&mut self) -> Result<(), Problem> {
        self.programs.set(Control { forgets: 0, finds_old_waits: 1 })?;
        self.walk(clock::now())?;
        self.programs.set(Control::default())?;
        self.looked = clock::now();
        self.lasting(self.looked).map(drop)
    }

    fn walk(&mut self, now: Moment) -> Result<(), Problem> {
        let before = clock::thread_time();
        self.peers.note_listeners(self.programs.listeners()?, now);
        self.next_walk = now + clock::thread_time().saturating_sub(before) * WALK_PAUSE;
        Ok(())
    }

    fn look(&mut self) -> Result<(), Problem> {
        let Some(weight) = self.windows.weight() else { return Ok(()) };
        let waited: FxHashMap<_, _> = self.slow_answers().collect();
        let (mut servers, mut links) = (Vec::new(), Vec::new());
        let answers = take_all(&self.programs.answers, |server, answers| {
            self.figures.add_answers(server.workload_id, &answers, weight);
            servers.push(server);
        });
        let replies = take_all(&self.programs.replies, |link, replies| {
            self.figures.add_replies(link, &replies, weight);
            links.push(link);
        });
        answers.and(replies).map_err(|error| Problem::unexpected("reading tallies", &error))?;
        let now = clock::now();
        self.peers.note_traffic(servers.iter(), links.iter(), now);
        let waits = self.lasting(now)?;
        let span = Span { start: std::mem::replace(&mut self.looked, now), end: now };
        self.figures.add_lasting(&waits, span, weight);
        let calls = waits.iter().filter(|wait| wait.record.is_server == 0);
        links.extend(calls.map(|wait| wait.record.link).collect::<FxHashSet<_>>());
        self.walk_if_needed(&links, now)?;
        self.reach();
        let floor = Traffic::SLOW * span.length().max(LOOK_INTERVAL).as_secs_f64();
        let slow = self.slow_answers().filter(|(id, seconds)| {
            seconds - waited.get(id).unwrap_or(&0.0) >= floor
                && (self.reached.contains(id) || self.resolver.in_scope(*id).is_some())
        });
        self.watched.add(slow.map(|(id, _)| id), now);
        Ok(())
    }

    /// Since the last report.
    fn slow_answers(&self) -> impl Iterator<Item = (WorkloadId, f64)> {
        let all = self.figures.answers.iter();
        let all = all.map(|(&id, (timings, _))| (id, timings.slow_seconds + timings.open_seconds));
        all.filter(|&(_, seconds)| seconds > 0.0)
    }

    fn lasting(&mut self, now: Moment) -> Result<Vec<Wait>, Problem> {
        let mut records = self.programs.lasting()?;
        for link in records.iter_mut().map(|record| &mut record.link) {
            // A server that has never answered on a connection is known by its port.
            if link.workload_id == WorkloadId::UNKNOWN {
                link.workload_id = self.peers.of(link).workload_id.unwrap_or_default();
            }
        }
        self.unread.excuse_progress(&mut records);
        Ok(lasting::sort_out(records, now.as_nanos()))
    }

    /// `links` are those that had anything new.
    fn walk_if_needed(&mut self, links: &[Link], now: Moment) -> Result<(), Problem> {
        let (mut is_wanted, mut is_urgent, mut unnamed) = (false, false, FxHashSet::default());
        for link in links.iter().filter(|link| targets::way(link) != Way::Child) {
            let call = &self.figures.calls[link];
            let waited = call.timings.waited();
            let is_unnamed =
                link.served != Endpoint::UNKNOWN && self.peers.of(link).workload_id.is_none();
            is_wanted |= waited > 0.0 || is_unnamed;
            if waited > 0.0 {
                unnamed.extend(is_unnamed.then_some(link.served));
                // A listen queue may be overflowing.
                is_urgent |= targets::way(link) == Way::Connect && waited > 0.5
                    || link.served != Endpoint::UNKNOWN
                        && call.network.ended + call.network.open > waited / 4.0;
            }
        }
        is_urgent |= !unnamed.is_subset(&self.sought);
        let age = now.since(self.peers.walked.unwrap_or_default());
        if now >= self.next_walk
            && (is_urgent && age >= URGENT_WALK || is_wanted && age >= USUAL_WALK)
        {
            self.walk(now)?;
            self.sought = unnamed;
        }
        Ok(())
    }

    /// Finds the target and those that it waits for, and lets the programs take addresses from them.
    fn reach(&mut self) {
        if !self.has_context {
            return;
        }
        let all = self.resolver.cgroups.live_ids().into_iter().map(WorkloadId::of);
        let all = all.chain([WorkloadId::FOLLOWED]);
        let mut ids: FxHashSet<_> =
            all.filter(|&id| self.resolver.in_scope(id).is_some()).collect();
        for _ in 0..Period::MAX_HOPS {
            let calls = self.figures.calls.iter();
            let slow =
                calls.filter(|(link, call)| ids.contains(&link.workload_id) && call.is_troubled());
            let peers: Vec<_> =
                slow.filter_map(|(link, _)| self.peers.of(link).workload_id).collect();
            ids.extend(peers);
        }
        // With no room, its peers have only their names.
        if let Some(reached) = &mut self.programs.reached {
            ids.retain(|&id| {
                !self.reached.contains(&id) && reached.insert(Plain(id), 0, 0).is_ok()
            });
        }
        self.reached.extend(ids);
    }

    /// `None` if it is, or may be, in a namespace that is left out. Not even its address is shown.
    fn peer_of(&self, link: &Link) -> Option<LiveCulprit> {
        let workload = self.peers.of(link).workload_id.and_then(|id| self.resolver.workload(id));
        // Loopback doesn't leave the caller's pod.
        let is_elsewhere = link.served == Endpoint::UNKNOWN || is_loopback(link.host);
        match workload {
            Some(workload) => workload.name_unless_hidden().map(|_| Culprit::Workload(workload)),
            None => (self.resolver.shows_all || is_elsewhere).then_some(Culprit::Other),
        }
    }

    fn write(&self, batch: &mut Batch, figures: Figures) {
        let mut traffic = FxHashMap::<WorkloadId, Traffic<Arc<Workload>>>::default();
        for (id, (timings, histogram)) in figures.answers {
            traffic.entry(id).or_default().answers = timings;
            if let Some(workload) = self.resolver.workload(id).filter(|_| timings.count > 0.0) {
                batch.workload(&ANSWER, &workload, [], histogram);
            }
        }
        let waited = figures.waited;
        for (link, figures) in figures.calls {
            let Some(workload) = self.resolver.workload(link.workload_id) else { continue };
            let way = targets::way(&link);
            let peer = self.peer_of(&link);
            let own = traffic.entry(link.workload_id).or_default();
            if !matches!(way, Way::Child | Way::Connect) {
                own.replies += figures.timings.count - figures.unanswered;
            }
            if figures.is_troubled() {
                let target = peer.as_ref().and_then(|_| targets::text(&link, &self.programs.paths));
                let peer = peer.clone().unwrap_or(Culprit::Other);
                let mut call = Call::new(targets::awaited(&link), peer, target.map(Arc::from));
                call.add(&figures);
                call.full_backlog = self.peers.of(&link).full_backlog;
                own.calls.push(call);
            }
            let seconds = waited.get(&link).copied().unwrap_or_default();
            // A quick handshake isn't worth a series, as it would be if its peer has no name yet.
            let is_wait = way != Way::Child && (way != Way::Connect || figures.is_troubled());
            if is_wait && seconds > 0.0 {
                let culprit = peer.unwrap_or(Culprit::Other);
                batch.shares.push(Share { metric: &REPLY_WAIT, workload, culprit, seconds });
            }
        }
        let named = |(id, traffic)| Some((self.resolver.workload(id)?, traffic));
        batch.traffic = Some(traffic.into_iter().filter_map(named).collect());
    }

    fn drain_traces(&mut self) {
        let mut traces = Vec::new();
        self.programs
            .traces
            .drain(|bytes| traces.extend(parse::<Trace>(bytes).map(|(one, _)| one)));
        traces.retain(|trace| self.resolver.may_report(&trace.thread_info));
        let event = |trace: &Trace| {
            let is_answer = trace.is_answer != 0;
            let peer = if is_answer { Some(Culprit::Other) } else { self.peer_of(&trace.link) };
            spans::event(trace, peer, &self.resolver, &self.programs.paths)
        };
        let events: Vec<_> = traces.iter().map(event).collect();
        if let Some(all) = &mut self.events {
            all.extend(events);
        }
    }
}

impl Session for Sockets {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        self.failure.take().map_or_else(|| self.look(), Err)?;
        let mut figures = std::mem::take(&mut self.figures);
        figures.forgive_fallbacks();
        self.write(batch, figures);
        // Sockets that find no place are passed over, which is sampling and no loss.
        batch.dropped(NAME, "map_full", self.programs.losses.take(Loss::TalliesFull as usize));
        batch.dropped(
            NAME,
            "records_full",
            self.programs.losses.take(Loss::ListenersFull as usize),
        );
        batch.dropped(NAME, "skipped_run", self.programs.attached.take_skipped());
        if self.events.is_some() {
            batch.dropped(NAME, "ring_full", self.programs.losses.take(Loss::TracesFull as usize));
            self.programs.limits.write(batch, NAME);
        }
        Ok(())
    }

    fn thin(&mut self, wanted: Sampling) -> Result<Option<Moment>, State> {
        if self.windows.is_due(wanted.events, clock::now()) {
            self.look().map_err(State::Failed)?;
            match self.windows.advance(wanted.events, clock::now()) {
                Step::Detach => self.programs.detach(),
                Step::Attach => {
                    self.programs.attach()?;
                    self.looked = clock::now();
                    if self.looked >= self.next_walk {
                        self.find_old_waits().map_err(State::Failed)?;
                    }
                }
                Step::Stay => {}
            }
        }
        Ok(self.windows.next_change())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.programs.traces.as_fd()]
    }

    fn drain(&mut self) -> bool {
        self.programs.scope_map.update(&self.measured);
        if self.failure.is_none() && clock::now().since(self.looked) >= LOOK_INTERVAL {
            self.failure = self.look().err();
        }
        self.drain_traces();
        self.failure.is_some() || self.figures.calls.len() > MAX_LINKS
    }

    fn take_events(&mut self) -> Vec<Event> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

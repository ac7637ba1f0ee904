package ev

import (
	"testing"
	"time"
)

func TestPhasesOfAnIterationComeInOrder(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		fd := r.readable()
		r.hook("idle", Idle).SetPriority(1)
		r.timer("timer", time.Second, 0)
		r.post("post")
		r.io("io", fd, Read)
		r.task("later", 0).FeedLater(0)
		r.hook("check", Check)
		r.hook("prepare", Prepare, func() { r.require(r.spy.told[fd] == nil, "reified before prepare") })
		r.spy.instead = func(time.Duration) error {
			r.note("poll")
			r.time += time.Second
			return r.spy.backend.poll(0)
		}
		r.step("prepare poll idle check later io:R post timer")
	})
}

func TestWatcherStartedInPrepareTakesPartInThePoll(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.hook("prepare", Prepare, func() { r.io("io", r.readable(), Read); r.timer("timer", 0, 0) })
		r.step("prepare io:R timer")
	})
}

func TestBreakInPrepareSkipsThePoll(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.spy.instead = func(time.Duration) error { r.note("poll"); return nil }
		r.hook("prepare", Prepare, r.breaks(BreakOne))
		r.run(Forever, "prepare")
	})
}

func TestCheckRunsFirstWithinItsPriority(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd := r.readable()
		r.io("low", fd, Read).SetPriority(-1)
		r.io("same", fd, Read)
		r.io("high", fd, Read).SetPriority(1)
		r.hook("check1", Check)
		r.hook("check2", Check)
		r.step("high:R check1 check2 same:R low:R")
	})
}

func TestIdleRunsOnlyWhenNothingAsHighIsPending(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.hook("idle", Idle)
		r.hook("lower", Idle).SetPriority(-1)
		r.hook("check", Check).SetPriority(2)
		r.step("check idle")
		w := r.io("io", r.readable(), Read)
		for p, want := range map[int]string{1: "check io:R", 0: "check io:R", -1: "check idle io:R"} {
			w.SetPriority(p)
			r.step(want)
		}
	})
}

func TestIdleHookKeepsThePollFromBlocking(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("timer", time.Hour, 0)
		idle := r.hook("idle", Idle)
		r.run(Once, "idle")
		idle.Stop()
		r.run(Once, "timer")
		r.require(r.spy.wait == time.Hour, "waited %v", r.spy.wait)
	})
}

func TestCleanupHooksRunInCloseAndKeepNothingAlive(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.hook("second", Cleanup, func() { r.post("posted"); r.fed("fed", 0); check(r.t, r.Close()) })
		r.hook("first", Cleanup).SetPriority(1)
		r.hook("stopped", Cleanup).Stop()
		r.run(UntilDone, "")
		check(r.t, r.Close())
		r.expect("first second fed posted")
		check(r.t, r.Close())
		r.expect("")
	})
}

func TestNowIsFreshInACleanupHook(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.hook("cleanup", Cleanup, func() { r.note(r.Now().Format(time.TimeOnly)) })
		r.step("")
		r.time += time.Hour
		check(r.t, r.Close())
		r.expect("cleanup 01:00:00")
	})
}

/* micro_libev: libev's cost of timers and of dispatch, for the same work as ../micro. */
#include <ev.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static uint64_t seed = 1;
static uint32_t next(void) { return (seed = seed * 6364136223846793005u + 1442695040888963407u) >> 33; }

static double cpu_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

#define TIME(name, n, count, body) do { \
    double start = cpu_ns(); body; printf("%s/%d %.1f ns\n", name, n, (cpu_ns() - start) / (count)); \
  } while (0)

static void expired(struct ev_loop *loop, ev_timer *w, int events) {}

static void timers(struct ev_loop *loop, int n) {
  ev_timer *w = malloc(n * sizeof *w);
  int rounds = 1000000 / n;
  for (int i = 0; i < n; i++) ev_init(&w[i], expired);
  TIME("timer-start-stop", n, 1e6, for (int r = 0; r < rounds; r++) {
    for (int i = 0; i < n; i++) { ev_timer_set(&w[i], 10 + next() % 60000 * 1e-3, 0); ev_timer_start(loop, &w[i]); }
    ev_run(loop, EVRUN_NOWAIT);
    for (int i = 0; i < n; i++) ev_timer_stop(loop, &w[i * 7919L % n]);
    ev_run(loop, EVRUN_NOWAIT);
  });
  for (int i = 0; i < n; i++) { ev_timer_set(&w[i], 10 + next() % 50000 * 1e-3, 60); ev_timer_start(loop, &w[i]); }
  TIME("timer-reset", n, 1e6, for (int i = 0; i < 1000000; i++) {
    if (i % 256 == 0) ev_run(loop, EVRUN_NOWAIT);
    ev_timer_again(loop, &w[next() % n]);
  });
  for (int i = 0; i < n; i++) ev_timer_stop(loop, &w[i]);
  TIME("timer-start-fire", n, 1e6, for (int r = 0; r < rounds; r++) {
    ev_now_update(loop);
    for (int i = 0; i < n; i++) { ev_timer_set(&w[i], next() % (n * 100) * 1e-9, 0); ev_timer_start(loop, &w[i]); }
    ev_run(loop, 0);
  });
  free(w);
}

enum { pairs = 5000, tokens = 100, hops = 300000 };
static int pair[pairs][2], left = hops;
static ev_io reader[pairs];

static void pass(struct ev_loop *loop, ev_io *w, int events) {
  char token;
  if (read(w->fd, &token, 1) != 1 || write(pair[(w - reader + 1) % pairs][1], &token, 1) != 1) exit(1);
  if (--left == 0) ev_break(loop, EVBREAK_ALL);
}

static void chain(struct ev_loop *loop) {
  for (int i = 0; i < pairs; i++) {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair[i])) exit(1);
    ev_io_init(&reader[i], pass, pair[i][0], EV_READ);
    ev_io_start(loop, &reader[i]);
  }
  ev_run(loop, EVRUN_NOWAIT);
  for (int i = 0; i < tokens; i++) if (write(pair[i * (pairs / tokens)][1], "x", 1) != 1) exit(1);
  TIME("chain", pairs, hops, ev_run(loop, 0));
}

int main(void) {
  timers(EV_DEFAULT, 10000);
  timers(EV_DEFAULT, 1000000);
  chain(EV_DEFAULT);
}

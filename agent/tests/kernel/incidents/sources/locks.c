// Four workers share a lock, beside a pool with no work. Once the file `fault` exists, they do their
// slow step with the lock held.
//
// usage: locks mutex|rwlock sleeps|computes|writes
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define OWN __attribute__((noinline))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static const char *step;
static int is_rwlock, journal;
static volatile unsigned long sum;

OWN void slow_step(void) {
  if (!strcmp(step, "sleeps")) {
    usleep(20000);
  } else if (!strcmp(step, "writes")) {
    sum += pwrite(journal, "entry", 5, 0) + fdatasync(journal);
  } else {
    for (unsigned long round = 0; round < 8000000; round++) sum += round;
  }
  sum++;
}

OWN void update_account(long number) {
  int is_faulty = !access("fault", F_OK);
  if (!is_faulty) slow_step();
  if (!is_rwlock) {
    pthread_mutex_lock(&mutex);
  } else if (number) {
    pthread_rwlock_wrlock(&rwlock);
  } else {
    pthread_rwlock_rdlock(&rwlock);
  }
  if (is_faulty) slow_step();
  sum += is_rwlock ? pthread_rwlock_unlock(&rwlock) : pthread_mutex_unlock(&mutex);
}

static void *worker(void *number) {
  prctl(PR_SET_NAME, "request-1");
  for (;;) {
    update_account((long)number);
    usleep(access("fault", F_OK) ? 60000 : 100);
  }
  return NULL;
}

static void *idler(void *unused) {
  prctl(PR_SET_NAME, "pool-1");
  pthread_mutex_lock(&queue);
  for (;;) pthread_cond_wait(&work, &queue);
  return unused;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  is_rwlock = !strcmp(argv[1], "rwlock");
  step = argv[2];
  journal = open("journal", O_CREAT | O_WRONLY, 0600);
  pthread_t thread;
  for (long number = 0; number < 12; number++) {
    pthread_create(&thread, NULL, number < 4 ? worker : idler, (void *)number);
  }
  return pthread_join(thread, NULL);
}

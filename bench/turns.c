/* Notes how much of the thread's CPU each turn of nginx's event loop takes, in microseconds. A turn
 * has all the events between two waits. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>

static long micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int epoll_wait(int poll, struct epoll_event *events, int count, int timeout) {
    static typeof(&epoll_wait) wait;
    static int file;
    static long start;
    if (wait == NULL) {
        wait = dlsym(RTLD_NEXT, "epoll_wait");
        file = open(FOLDER "/turns", O_WRONLY | O_CREAT | O_APPEND, 0644);
    } else {
        dprintf(file, "%ld\n", micros() - start);
    }
    int ready = wait(poll, events, count, timeout);
    start = micros();
    return ready;
}

/* Links tests/exported.py's library, and forks and exits while other threads are using it. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exported.h"

static void *work(void *unused) {
    for (;; usleep(50)) churn(1);
    return unused;
}

int main(void) {
    pthread_t thread;
    int64_t expected = churn(20);
    for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, work, NULL);
    for (int i = 0, status; i < 10; i++) {
        if (churn(20) != expected) return 1;
        if (!fork()) _exit(churn(20) != expected);
        if (wait(&status) < 0 || status) return 2;
    }
    counted();
    printf("%s %ld\n", settings.name, (long)square_numbers[3] * settings.calls);
}

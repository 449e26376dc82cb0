// Loads two copies of tests/exported.py's library, uses them from several threads, and unloads them.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "exported.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define IN(library, name) ((decltype(&name))dlsym(library, #name))

struct Shape {
    virtual ~Shape() {}
    virtual double area() = 0;
};

static long status(const char *name) {
    std::ifstream file("/proc/self/status");
    for (std::string line; getline(file, line);)
        if (line.rfind(name, 0) == 0) return strtol(line.c_str() + strlen(name), nullptr, 16 - 6 * (name[0] != 'S'));
    return -1;
}

// Under qemu the status would be the emulator's, but the maps are the program's.
static long mapped_kb() {
    std::ifstream file("/proc/self/maps");
    long total = 0;
    char *rest;
    for (std::string line; getline(file, line);) {
        unsigned long start = strtoul(line.c_str(), &rest, 16);
        total += (strtoul(rest + 1, nullptr, 16) - start) >> 10;
    }
    return total;
}

static bool failed_with(void *library, const char *type) {
    const pyvtable_error *error = IN(library, exported_take_error)();
    return error && !strcmp(error->type, type) && !IN(library, exported_take_error)();
}

static void hold_objects(void *library, int64_t expected) {
    Account placed, *accounts[3] = {IN(library, opened)(50), nullptr, IN(library, open_at)(&placed, 50)};
    IN(library, open_into)(&accounts[1], 50);
    Node own = {};
    IN(library, attach)(&own, 21);
    Stream stream, moved;
    IN(library, open_stream)(&stream);
    moved = stream, stream = {};
    File *file = IN(library, sevens)();
    Shape *shape = (Shape *)IN(library, square)(3);
    CHECK(IN(library, churn)(60) == 60 * expected);
    for (Account *account : accounts) {
        CHECK(account->draw(account, 20) == 30 && account->draw(account, 40) == -1 && failed_with(library, "Refused"));
        CHECK(IN(library, churn)(30) == 30 * expected);
        CHECK(!strcmp(account->note, "40 is too much") && account->history->next->value == 50);
        CHECK(account->draw(account, 200) < -100 && account->draw(account, 2000) == -1 && failed_with(library, "Refused"));
        auto close = account->close;
        CHECK(close(account) == 0);
        if (account == &placed) CHECK(!placed.close && close(account) == -1 && failed_with(library, "ReferenceError"));
    }
    CHECK(own.next->worth(own.next) == 42 && file->methods->read(file) == 7);
    CHECK(shape->area() == 9 && typeid(*shape) != typeid(Shape) && dynamic_cast<void *>(shape) == shape);
    delete shape;
    CHECK(moved.close(&moved) == 8 && !moved.close);
    CHECK(!IN(library, not_given)() && failed_with(library, "TypeError"));
    CHECK(IN(library, failing)(11, 0, 0, "") == -7 && failed_with(library, "RecursionError"));
    IN(library, failing)(2, 0, 0, "never fetched");
}

int main(int, char **paths) {
    pthread_barrier_t unloaded;
    pthread_barrier_init(&unloaded, nullptr, 2);
    std::thread([] {}).join();
    long handlers = status("SigCgt:"), alone = status("Threads:");
    for (int round = 0; round < 2; round++) {
        void *one = dlopen(paths[1], RTLD_NOW), *other = dlopen(paths[2], RTLD_NOW);
        CHECK(one && other);
        IN(one, counted)();
        CHECK(IN(one, counted)() == 1 && IN(one, settings)->calls == 2 && IN(other, settings)->calls == 0);
        int64_t expected = IN(one, churn)(1);
        CHECK(status("Threads:") <= alone + 1 && status("SigCgt:") == handlers);
        std::vector<std::thread> threads;
        for (void *library : {one, one, one, other}) threads.emplace_back(hold_objects, library, expected);
        for (auto &thread : threads) thread.join();
        std::thread([&] { CHECK(IN(one, counted)() == 2 && !IN(one, exported_take_error)()); }).join();
        std::thread outlasting([&] { IN(one, churn)(1), pthread_barrier_wait(&unloaded), pthread_barrier_wait(&unloaded); });
        pthread_barrier_wait(&unloaded);
        dlclose(one), dlclose(other);
        CHECK(!dlopen(paths[1], RTLD_NOW | RTLD_NOLOAD));
        pthread_barrier_wait(&unloaded);
        outlasting.join();
    }
    // Neither pages nor keys are left behind, and what has been closed is freed.
    long before = 0;
    for (int round = 0; round < 1100; round++) {
        void *library = dlopen(paths[1], RTLD_NOW);
        for (int i = 0; i < (round == 1 ? 300000 : 1); i++) {
            Account *account = IN(library, opened)(1);
            account->close(account);
        }
        if (round == 1 && !getenv("SANITIZED")) CHECK(mapped_kb() - before < 20000);
        dlclose(library);
        if (!round) before = mapped_kb();
        if (round == 20 && getenv("SANITIZED")) return 0;
    }
    CHECK(mapped_kb() - before < 4000);
}

/* Owners and the mark pass as native code uses them: several threads make, link and drop objects
 * with no lock of the host's, while this file plays the host and collects. */
#include <stdatomic.h>

#include "check.h"
#include "frames.h"
#include "gate.h"
#include "mark.h"
#include "natives.h"

enum { THREADS = 3, ROUNDS = 60, CHAIN = 400 };

typedef struct Node {
    int64_t value;
    struct Node *next;
} Node;

static pv_layout node_layout = {sizeof(Node), 1, false, &(struct pv_pointer){offsetof(Node, next), &node_layout, PV_TO_ONE, false}};
static const pv_layout byte_layout = {.size = 1}, large_layout = {.size = 5000};
static pv_mutex host = PV_MUTEX_INITIALIZER;

void pv_gate_pause(void) {
    PV_SAVE_REGISTERS();
    pv_pause pause;
    pv_begin_pause(pv_this_thread(), &pause);
    pv_lock(&host);
    pv_end_pause(pv_this_thread(), &pause);
    pv_unlock(&host);
}

static size_t collect(void);

void pv_gate_collect(bool is_short) {
    PV_SAVE_REGISTERS();
    pv_pause pause;
    pv_begin_pause(pv_this_thread(), &pause);
    collect();
    pv_lock(&host);
    pv_end_pause(pv_this_thread(), &pause);
    pv_unlock(&host);
}

static pv_census natives;

static void share(pv_owner *owner) { owner->is_shared = true, owner->shared_at = pv_clock; }
static void mark_if_hosts(pv_owner *owner, void *pass) { if (!owner->is_shared) pv_mark(pass, owner); }

static void list_if_garbage(pv_owner *owner, void *context) {
    void **pair = context;
    if (!pv_is_plain_native(owner) && !pv_is_marked(pair[0], owner)) pv_list_add(pair[1], owner);
}

/* Returns how many it has freed, besides plain natives. */
static size_t collect(void) {
    pv_pass pass;
    pv_list garbage = {0};
    pv_lock(&host);
    pv_begin_marking(&pass, share);
    pv_mark_native_roots(&pass);
    pv_each_owner(mark_if_hosts, &pass);
    pv_each_owner(list_if_garbage, (void *[]){&pass, &garbage});
    if (!pass.spares_natives) natives = pv_sweep_natives(pass.mark);
    __atomic_store_n(&pv_growth, 0, __ATOMIC_RELAXED);
    pv_end_marking(&pass);
    for (size_t i = 0; i < garbage.count; i++) {
        memset(pv_start(garbage.items[i]), 0xa5, ((pv_owner *)garbage.items[i])->size);
        pv_free(garbage.items[i]);
    }
    pv_unlock(&host);
    free(garbage.items);
    return garbage.count;
}

static void test_every_address_leads_to_its_owner(void) {
    static const size_t sizes[] = {0, 1, 15, 16, 17, 255, 256, 1000, 1023, 1024, 70000};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        pv_owner *owners[700];
        char *starts[LENGTH(owners)];
        size_t align = (size_t)1 << i % 8;
        for (size_t j = 0; j < LENGTH(owners); j++) owners[j] = pv_allocate(PV_ALLOCATED, &byte_layout, sizes[i], align, &starts[j]);
        for (size_t j = 0; j < LENGTH(owners); j++) {
            CHECK(pv_start(owners[j]) == starts[j] && (uintptr_t)starts[j] % align == 0);
            CHECK(pv_find(starts[j], 1) == owners[j] && pv_find(starts[j] + sizes[i] - !!sizes[i], 1) == owners[j]);
            pv_free(owners[j]);
            CHECK(!pv_find(starts[j], 1));
        }
    }
    char *volatile nothing = NULL; /* or gcc warns of a path that is never taken */
    CHECK(!pv_find((char *)sizes, 1) && !pv_find((char *)-1, 1) && !pv_find(nothing, 1));
}

static void test_overlapping_buffers(void) {
    static char buffer[100];
    pv_owner *whole = pv_describe(PV_BORROWED, &byte_layout, buffer, 100), *part = pv_describe(PV_BORROWED, &byte_layout, buffer + 10, 10);
    CHECK(pv_find(buffer + 12, 8) == part && pv_find(buffer + 12, 9) == whole && !pv_find(buffer + 12, 89));
    pv_free(whole), pv_free(part);
}

static atomic_int working;

/* As compiled code would: its only pointers are in its registers and its frame. */
PV_NOINLINE static void build_chains(void) {
    for (int round = 0; round < ROUNDS; round++) {
        Node *head = NULL;
        for (int i = 0; i < CHAIN; i++) {
            Node *node = (Node *)(i % 8 ? pv_new_native(pv_this_thread(), &node_layout, sizeof(Node), 8) : pv_allocate_shared(&node_layout, sizeof(Node), 8));
            node->value = i;
            __atomic_store_n(&node->next, head, __ATOMIC_RELAXED);
            head = node;
            if (pv_should_pause()) pv_gate_pause();
        }
        char *large = pv_allocate_shared(&large_layout, large_layout.size, 8);
        CHECK(pv_find_on_any_thread(large + 4999, 1)->layout == &large_layout);
        for (int i = CHAIN; i--; head = head->next) CHECK(head->value == i);
    }
}

static void *work(void *unused) {
    size_t outer = pv_enter_to_store(pv_this_thread(), PV_FRAME_ADDRESS(), 1, &(char *){NULL});
    build_chains();
    pv_leave(pv_this_thread(), outer);
    working--;
    return unused;
}

static void test_threads_allocate_while_the_host_collects(void) {
    pthread_t threads[THREADS];
    working = THREADS;
    for (size_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (; working; pv_sleep_us(200)) collect();
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    collect();
    CHECK(!natives.count && !collect());
}

static atomic_bool is_waiting, may_return;

static void *wait_inside_c(void *argument) {
    size_t outer = pv_enter(pv_this_thread(), PV_FRAME_ADDRESS(), 1, (char **)&argument);
    __atomic_store_n(&pv_this_thread()->callee, argument, __ATOMIC_RELAXED);
    for (is_waiting = true; !may_return;) pv_sleep_us(100);
    pv_leave(pv_this_thread(), outer);
    return NULL;
}

/* A root of the host's that once pointed to a shared node. */
static pv_owner *with_unlinked_node(char **start) {
    char *target;
    pv_owner *root = pv_allocate(PV_ALLOCATED, &node_layout, sizeof(Node), 8, start);
    pv_owner *node = pv_allocate(PV_ALLOCATED, &node_layout, sizeof(Node), 8, &target);
    share(node), pv_link(root, node);
    return root;
}

static void test_a_late_thread_holds_only_its_arguments_group(void) {
    char *argument, *other;
    pv_owner *roots[] = {with_unlinked_node(&argument), with_unlinked_node(&other)};
    pthread_t thread;
    pthread_create(&thread, NULL, wait_inside_c, argument);
    while (!is_waiting) pv_sleep_us(100);
    CHECK(collect() == 1 && collect() == 0);
    may_return = true;
    pthread_join(thread, NULL);
    CHECK(collect() == 1);
    pv_free(roots[0]), pv_free(roots[1]);
}

void test_the_heap(void) {
    test_every_address_leads_to_its_owner();
    test_overlapping_buffers();
    test_threads_allocate_while_the_host_collects();
    test_a_late_thread_holds_only_its_arguments_group();
}

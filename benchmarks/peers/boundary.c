#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include "boundary.h"

int32_t add(int32_t a, int32_t b) { return a + b; }
void heal(Player *healer, Player *patient) { patient->health += healer->mana; }
Player stronger(Player player) { return (Player){player.health + 1, player.mana}; }
Player *leader_of(Team *team) { return &team->leader; }
size_t length_of(const char *text) { return strlen(text); }
const char *greeting(void) { return "hello"; }

int32_t *some_numbers(void) {
    static int32_t numbers[8];
    return numbers;
}

char *some_letters(void) { return "hello"; }

int32_t add_all(int32_t count, ...) {
    va_list list;
    int32_t sum = 0;
    va_start(list, count);
    while (count--) sum += va_arg(list, int32_t);
    va_end(list);
    return sum;
}

int32_t first_byte(const void *bytes) { return *(const char *)bytes; }
Colour next_colour(Colour colour) { return (Colour)((colour + 1) % 3); }
void halve(int32_t number, int32_t *half) { *half = number / 2; }
int32_t power(Actor *actor, int32_t bonus) { return actor->level + bonus; }

double total(const double *values, size_t count) {
    double sum = 0;
    while (count) sum += values[--count];
    return sum;
}

void with_numbers(int32_t (*callback)(int32_t, int32_t), int32_t times) {
    while (times--) callback(times, 1);
}

void with_players(void (*callback)(Player *, Player *), Player *one, Player *other, int32_t times) {
    while (times--) callback(one, other);
}

void with_own_players(void (*callback)(Player *, Player *), int32_t times) {
    Player one = {1, 0}, other = {1, 0};
    with_players(callback, &one, &other, times);
}

void with_text(void (*callback)(const char *), int32_t times) {
    while (times--) callback("hello");
}

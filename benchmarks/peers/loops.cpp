#include "spells.hpp"

template <size_t Size> struct Element { int32_t value, rest[Size / 4 - 1]; };

template <size_t Size> void add_to_field(void *memory, size_t count, int32_t amount) {
    auto *__restrict elements = static_cast<Element<Size> *>(memory);
    for (size_t i = 0; i < count; i++) elements[i].value += amount;
}

struct Particle { float x, y, z, vx, vy, vz; };

extern "C" {
Spell *new_life_steal() { return new LifeSteal; }

void cast_virtually(const Spell *spell, Player *caster, Player *targets, size_t count) {
    for (size_t i = 0; i < count; i++) spell->cast(*caster, targets[i]);
}

void add_one(uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) words[i] += 1;
}

void update_field(void *memory, size_t count, size_t size, int32_t amount) {
    switch (size) {
    case 12: return add_to_field<12>(memory, count, amount);
    case 16: return add_to_field<16>(memory, count, amount);
    case 24: return add_to_field<24>(memory, count, amount);
    case 32: return add_to_field<32>(memory, count, amount);
    case 48: return add_to_field<48>(memory, count, amount);
    case 64: return add_to_field<64>(memory, count, amount);
    }
}

void steal_inline(Player *__restrict caster, Player *__restrict targets, size_t count, int32_t cost, int32_t damage,
                  int32_t healing) {
    for (size_t i = 0; i < count; i++) {
        caster->mana -= cost;
        targets[i].health -= damage;
        caster->health += healing;
    }
}

void step_all(Particle *particles, size_t count, double dt) {
    for (Particle *p = particles; p < particles + count; p++) {
        p->vy -= 9.8 * dt;
        p->x += p->vx * dt, p->y += p->vy * dt, p->z += p->vz * dt;
    }
}

void regenerate_all(Player *players, size_t count, int32_t limit) {
    for (size_t i = 0; i < count; i++) {
        bool is_low = players[i].health < limit;
        players[i].health = is_low ? players[i].health + 3 : 0;
        players[i].mana += !is_low;
    }
}

void share_all(Player *players, size_t count, int32_t total) {
    for (size_t i = 0; i < count; i++) players[i].health = total / players[i].mana;
}

void look_up_all(Player *__restrict players, size_t count, const int32_t *__restrict table) {
    for (size_t i = 0; i < count; i++) players[i].health = table[players[i].mana];
}

uint64_t fnv(const uint8_t *bytes, size_t count) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < count; i++) hash = (hash ^ bytes[i]) * 0x100000001B3;
    return hash;
}

void drain_all(Player *players, size_t count, int32_t amount) {
    for (size_t i = 0; i < count; i++) players[i].health -= amount;
}

int64_t add_up(const int32_t *numbers, size_t count) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) total += numbers[i];
    return total;
}

int32_t compare(const int32_t *a, const int32_t *b) { return (*a > *b) - (*a < *b); }
}

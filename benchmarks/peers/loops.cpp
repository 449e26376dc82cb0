#include "spells.hpp"

template <size_t Size> struct Element { int32_t value, rest[Size / 4 - 1]; };

template <size_t Size> void add_to_field(void *memory, size_t count, int32_t amount) {
    auto *__restrict elements = static_cast<Element<Size> *>(memory);
    for (size_t i = 0; i < count; i++) elements[i].value += amount;
}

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

int32_t compare(const int32_t *a, const int32_t *b) { return (*a > *b) - (*a < *b); }
}

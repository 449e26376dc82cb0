// A million spells of three classes, made in random order and held in the two usual ways.
#include <boost/poly_collection/algorithm.hpp>
#include <boost/poly_collection/base_collection.hpp>
#include <memory>
#include <vector>

#include "spells.hpp"

static std::vector<std::unique_ptr<Spell>> pointers;
static boost::base_collection<Spell> collection;

template <class T> static void add() {
    pointers.push_back(std::make_unique<T>());
    collection.insert(T());
}

extern "C" {
void make_spells(const uint8_t *classes, size_t count) {
    for (size_t i = 0; i < count; i++)
        classes[i] == 0 ? add<Fireball>() : classes[i] == 1 ? add<LifeSteal>() : add<Heal>();
}

size_t breed_through_pointers(size_t count) {
    std::vector<std::unique_ptr<Spell>> born;
    for (size_t i = 0; i < count; i++)
        i % 2 ? born.push_back(std::make_unique<Fireball>()) : born.push_back(std::make_unique<Heal>());
    asm volatile("" : : "r"(born.data()) : "memory");
    return born.size();
}

void cast_through_pointers(Player *caster, Player *target) {
    for (const auto &spell : pointers) spell->cast(*caster, *target);
}

// Copies of the players let the compiler keep them in registers.
void cast_collection(Player *caster, Player *target) {
    Player c = *caster, t = *target;
    boost::poly_collection::for_each<Fireball, LifeSteal, Heal>(
        collection.begin(), collection.end(), [&](const auto &spell) { spell.cast(c, t); });
    *caster = c, *target = t;
}
}

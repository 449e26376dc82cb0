// The three spells as C++ classes.
#include <cstddef>
#include <cstdint>

struct Player { int32_t health, mana; };

struct Spell {
    int32_t mana_cost = 1;
    virtual ~Spell() = default;
    virtual void cast(Player &caster, Player &target) const = 0;
};

struct Fireball final : Spell {
    int32_t damage = 10;
    void cast(Player &caster, Player &target) const override {
        caster.mana -= mana_cost;
        target.health -= damage;
    }
};

struct LifeSteal final : Spell {
    int32_t damage = 5, healing = 5;
    void cast(Player &caster, Player &target) const override {
        caster.mana -= mana_cost;
        target.health -= damage;
        caster.health += healing;
    }
};

struct Heal final : Spell {
    int32_t healing = 3;
    void cast(Player &caster, Player &) const override {
        caster.mana -= mana_cost;
        caster.health += healing;
    }
};

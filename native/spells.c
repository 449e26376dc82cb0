/* Three spells and their batch kernels. This file uses only the public header, as yours would. */
#include "spells.h"

#include <string.h>

_Static_assert(offsetof(Spell, cast) == 8 && sizeof(Spell) == 16, "Spell's layout");
_Static_assert(offsetof(Fireball, damage) == 16, "Fireball's layout");
_Static_assert(sizeof(Player) == sizeof(uint64_t), "a Player moves as one word");

void spell_cast(Spell *spell, Player *caster, Player *target) {
    (void)target;
    caster->mana -= spell->mana_cost;
}

void fireball_cast(Spell *spell, Player *caster, Player *target) {
    spell_cast(spell, caster, target);
    target->health -= ((Fireball *)spell)->damage;
}

void life_steal_cast(Spell *spell, Player *caster, Player *target) {
    LifeSteal *life_steal = (LifeSteal *)spell;
    spell_cast(spell, caster, target);
    target->health -= life_steal->damage;
    caster->health += life_steal->healing;
}

/* Moving a target as one word lets the compiler use plain vector loads and stores, where writing
 * `health` alone would need a scatter. */
static inline Player load_player(const Player *player) {
    uint64_t word;
    memcpy(&word, player, sizeof word);
    return (Player){.health = (int32_t)word, .mana = (int32_t)(word >> 32)};
}

static inline void store_player(Player *player, Player value) {
    uint64_t word = (uint32_t)value.health | (uint64_t)value.mana << 32;
    memcpy(player, &word, sizeof word);
}

/* `restrict` lets the caster stay in registers. */
#define SHIP_KERNEL(cast)                                                                  \
    PYVTABLE_VECTORISED static void cast##_all(Spell *restrict spell, Player *restrict caster, \
                                               Player *restrict targets, size_t count) {   \
        for (size_t i = 0; i < count; i++) {                                               \
            Player target = load_player(&targets[i]);                                      \
            cast(spell, caster, &target);                                                  \
            store_player(&targets[i], target);                                             \
        }                                                                                  \
    }                                                                                      \
    PYVTABLE_KERNEL(cast, batch) {                                                         \
        Spell *spell = pyvtable_shared(batch, 0);                                          \
        Player *caster = pyvtable_shared(batch, 1);                                        \
        Player *targets = pyvtable_each(batch, 2, sizeof(Player));                         \
        if (!spell || !caster || !targets) return 0;                                       \
        cast##_all(spell, caster, targets, batch->count);                                  \
        return batch->count;                                                               \
    }

SHIP_KERNEL(spell_cast)
SHIP_KERNEL(fireball_cast)
SHIP_KERNEL(life_steal_cast)

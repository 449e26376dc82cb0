/* The worked example: C structs with a virtual function. pyvtable/spells.py binds it. */
#ifndef PV_SPELLS_H
#define PV_SPELLS_H

#include <pyvtable.h>

typedef struct Player {
    int32_t health;
    int32_t mana;
} Player;

typedef struct Spell {
    int32_t mana_cost;
    void (*cast)(void); /* a CastFunction, with its type erased */
} Spell;

typedef struct Fireball {
    Spell base;
    int32_t damage;
} Fireball;

typedef struct LifeSteal {
    Spell base;
    int32_t damage;
    int32_t healing;
} LifeSteal;

/* Any thread may call it. It keeps no pointer, and `caster` may be `target`. */
typedef void (*CastFunction)(Spell *spell, Player *caster, Player *target);

PYVTABLE_EXPORT void spell_cast(Spell *spell, Player *caster, Player *target);
PYVTABLE_EXPORT void fireball_cast(Spell *spell, Player *caster, Player *target);
PYVTABLE_EXPORT void life_steal_cast(Spell *spell, Player *caster, Player *target);

#endif

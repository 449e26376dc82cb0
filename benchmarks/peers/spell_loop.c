/* The loop that a C programmer would write: in place, through the pointer, read once. */
#include "spells.h"

void cast_on_all(Spell *spell, Player *caster, Player *targets, size_t count) {
    CastFunction cast = (CastFunction)spell->cast;
    for (size_t i = 0; i < count; i++) cast(spell, caster, &targets[i]);
}

// Casts the spells of spells.py, with no Python in the process.
#include <cstdio>
#include <memory>

#include "spells.h"

struct Forget {
    void operator()(Spell *spell) const { spell->forget(spell); }
};
using Known = std::unique_ptr<Spell, Forget>;

int main() {
    Known combo(new_combo(Known(new_fireball(10)).get(), Known(new_life_steal(5, 5)).get()));
    for (int i = 0; i < 100000; i++) Known{new_fireball(i)};  // the library frees each in time

    Player caster{100, 5}, target{100, 10};
    while (combo->cast(combo.get(), &caster, &target))
        std::printf("Caster: Health=%d, Mana=%d. Target: Health=%d\n", caster.health, caster.mana, target.health);
    const pyvtable_error *error = spells_take_error();
    std::printf("%s in %s: %s\n", error->type, error->function, error->message);
}

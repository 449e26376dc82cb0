/* What every tool binds for the boundary's rows. cffi reads this file too. */
typedef enum { RED, GREEN, BLUE } Colour;

typedef struct Player {
    int32_t health, mana;
} Player;

typedef struct Team {
    Player leader;
    Player *rival;
    const char *name;
    int32_t scores[4];
    Colour colour;
    double rating;
    int32_t (*rule)(int32_t, int32_t);
    uint32_t losses : 5, wins : 7;
} Team;

typedef struct Actor {
    int32_t level;
    int32_t (*power)(struct Actor *, int32_t);
} Actor;

int32_t add(int32_t a, int32_t b);
void heal(Player *healer, Player *patient);
Player stronger(Player player);
Player *leader_of(Team *team);
size_t length_of(const char *text);
const char *greeting(void);
int32_t *some_numbers(void);
char *some_letters(void);
int32_t add_all(int32_t count, ...);
int32_t first_byte(const void *bytes);
double total(const double *values, size_t count);
Colour next_colour(Colour colour);
void halve(int32_t number, int32_t *half);
int32_t power(Actor *actor, int32_t bonus);
void with_numbers(int32_t (*callback)(int32_t, int32_t), int32_t times);
void with_players(void (*callback)(Player *, Player *), Player *one, Player *other, int32_t times);
void with_own_players(void (*callback)(Player *, Player *), int32_t times);
void with_text(void (*callback)(const char *), int32_t times);

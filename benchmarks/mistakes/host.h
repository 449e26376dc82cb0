/* The C library that every tool calls. cffi reads this too, so it has no directives. */

typedef int (*Handler)(int);
typedef struct Player { int health; int mana; } Player;

void keep(Handler handler);
int fire(int value);
int fire_on_thread(int value);
void fire_through_exit(void);
int sum_over(Handler handler, int count);
void call_for(Handler handler, int seconds);
void lend_player(void (*visit)(Player *));
void fetch_player(Player *(*get)(void));
int fetched_health(void);

// The programs of examples/programs, as they would be written in C++.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <tuple>
#include <vector>

namespace {

using std::make_unique;
using std::unique_ptr;
using std::vector;

struct Dice {
    static constexpr int64_t MODULUS = 2147483647;
    int64_t state = 1;
    int64_t roll(int64_t sides) { return (state = state * 48271 % MODULUS) % sides; }
    double fraction() { return double(roll(MODULUS)) / MODULUS; }
    double delay(double mean) { return -mean * std::log(fraction()); }
};

namespace galaxy {

constexpr double OPENING = 0.7, SOFTENING = 0.002, SMALLEST_CELL = 1e-9;

struct Body;

struct Node {
    double mass, x, y;
    Node(double mass, double x, double y) : mass(mass), x(x), y(y) {}
    virtual ~Node() = default;
    // A body that must make room puts a new cell in `holder`.
    virtual Node *insert(Body &body, double left, double top, double size, unique_ptr<Node> &holder) = 0;
    virtual void pull(Body &body) const;
};

struct Body final : Node {
    double vx, vy, ax = 0, ay = 0;
    Body(double mass, double x, double y, double vx, double vy) : Node(mass, x, y), vx(vx), vy(vy) {}
    Node *insert(Body &body, double left, double top, double size, unique_ptr<Node> &holder) override;
};

void Node::pull(Body &body) const {
    double dx = x - body.x, dy = y - body.y, squared = dx * dx + dy * dy + SOFTENING;
    double strength = mass / (squared * std::sqrt(squared));
    body.ax += dx * strength, body.ay += dy * strength;
}

struct Cell final : Node {
    double size;
    std::array<Node *, 4> children{};
    std::array<unique_ptr<Node>, 4> cells;
    explicit Cell(double size) : Node(0, 0, 0), size(size) {}

    Node *insert(Body &body, double left, double top, double size, unique_ptr<Node> &) override {
        double share = body.mass / (mass + body.mass), half = size / 2;
        mass += body.mass, x += (body.x - x) * share, y += (body.y - y) * share;
        int quadrant = 0;
        if (body.x >= left + half) left += half, quadrant = 1;
        if (body.y >= top + half) top += half, quadrant += 2;
        Node *&child = children[quadrant];
        child = child ? child->insert(body, left, top, half, cells[quadrant]) : &body;
        return this;
    }

    void pull(Body &body) const override {
        double dx = x - body.x, dy = y - body.y;
        if (size * size < OPENING * OPENING * (dx * dx + dy * dy)) return Node::pull(body);
        for (const Node *child : children)
            if (child && child != &body) child->pull(body);
    }
};

Node *Body::insert(Body &body, double left, double top, double size, unique_ptr<Node> &holder) {
    if (size < SMALLEST_CELL) return this;
    holder = make_unique<Cell>(size);
    holder->insert(*this, left, top, size, holder);
    return holder->insert(body, left, top, size, holder);
}

struct Sky {
    vector<unique_ptr<Body>> bodies;

    void add_galaxy(Dice &dice, int64_t stars, double x, double y, double vx) {
        bodies.push_back(make_unique<Body>(1, x, y, vx, 0));
        for (int64_t i = 1; i < stars; i++) {
            double radius = 0.1 + 0.6 * dice.fraction(), angle = 2 * M_PI * dice.fraction();
            double speed = std::sqrt(1 / radius), across = std::cos(angle), down = std::sin(angle);
            bodies.push_back(make_unique<Body>(0.1 / stars, x + radius * across, y + radius * down, vx - speed * down, speed * across));
        }
    }

    void step(double time) {
        double reach = 0;
        for (auto &body : bodies) reach = std::max({reach, std::abs(body->x), std::abs(body->y)});
        unique_ptr<Node> root = make_unique<Cell>(2 * reach);
        for (auto &body : bodies) root->insert(*body, -reach, -reach, 2 * reach, root);
        for (auto &body : bodies) body->ax = body->ay = 0, root->pull(*body);
        for (auto &body : bodies) {
            body->vx += body->ax * time, body->vy += body->ay * time;
            body->x += body->vx * time, body->y += body->vy * time;
        }
    }
};

} // namespace galaxy

namespace factory {

constexpr int MACHINES = 200, STAGES = 4;

struct Order {
    double placed_at;
    int64_t stages_left;
};

struct Machine {
    double pace;
    bool is_busy = false, is_broken = false;
    std::deque<unique_ptr<Order>> waiting;
    explicit Machine(double pace) : pace(pace) {}
};

struct Factory;

struct Event {
    virtual ~Event() = default;
    virtual void happen(Factory &factory) = 0;
};

struct Entry {
    double time;
    int64_t serial;
    unique_ptr<Event> event;
    bool operator<(const Entry &other) const { return std::tie(time, serial) > std::tie(other.time, other.serial); }
};

struct Factory {
    Dice dice;
    double now = 0, total_wait = 0;
    int64_t serial = 0, shipped = 0;
    vector<unique_ptr<Machine>> machines;
    vector<Entry> agenda;

    void after(double mean, unique_ptr<Event> event) {
        agenda.push_back({now + dice.delay(mean), ++serial, std::move(event)});
        std::push_heap(agenda.begin(), agenda.end());
    }

    void route(unique_ptr<Order> order) {
        if (!order->stages_left) return void((shipped++, total_wait += now - order->placed_at));
        Machine &machine = *machines[dice.roll(machines.size())];
        machine.waiting.push_back(std::move(order));
        resume(machine);
    }

    void resume(Machine &machine);
};

struct Arrival final : Event {
    void happen(Factory &factory) override {
        factory.route(make_unique<Order>(Order{factory.now, STAGES}));
        factory.after(1.6 * STAGES / MACHINES, make_unique<Arrival>());
    }
};

struct Finish final : Event {
    Machine &machine;
    unique_ptr<Order> order;
    Finish(Machine &machine, unique_ptr<Order> order) : machine(machine), order(std::move(order)) {}

    void happen(Factory &factory) override {
        machine.is_busy = false, order->stages_left--;
        factory.route(std::move(order));
        factory.resume(machine);
    }
};

void Factory::resume(Machine &machine) {
    if (machine.waiting.empty() || machine.is_busy || machine.is_broken) return;
    machine.is_busy = true;
    after(machine.pace, make_unique<Finish>(machine, std::move(machine.waiting.front())));
    machine.waiting.pop_front();
}

struct Breakdown final : Event {
    Machine &machine;
    explicit Breakdown(Machine &machine) : machine(machine) {}
    void happen(Factory &factory) override;
};

struct Repair final : Event {
    Machine &machine;
    explicit Repair(Machine &machine) : machine(machine) {}

    void happen(Factory &factory) override {
        machine.is_broken = false;
        factory.resume(machine);
        factory.after(30, make_unique<Breakdown>(machine));
    }
};

void Breakdown::happen(Factory &factory) {
    machine.is_broken = true;
    factory.after(2, make_unique<Repair>(machine));
}

} // namespace factory

namespace meadow {

constexpr int64_t SIDE = 100, RIPE = 12;

struct Animal;

struct Patch {
    int64_t grazed_on;
    vector<Animal *> visitors;
};

struct Animal {
    int64_t x, y, energy;
    Animal(int64_t x, int64_t y, int64_t energy) : x(x), y(y), energy(energy) {}
    virtual ~Animal() = default;
    virtual void feed(Patch &patch, int64_t day) = 0;
    virtual unique_ptr<Animal> offspring() const = 0;
    virtual bool is_fox() const = 0; // dynamic_cast is far slower

    void wander(Dice &dice) {
        x = (x + dice.roll(3) - 1 + SIDE) % SIDE;
        y = (y + dice.roll(3) - 1 + SIDE) % SIDE;
    }
};

struct Rabbit final : Animal {
    using Animal::Animal;
    bool is_fox() const override { return false; }
    unique_ptr<Animal> offspring() const override { return make_unique<Rabbit>(x, y, energy); }

    void feed(Patch &patch, int64_t day) override {
        if (day - patch.grazed_on >= RIPE) patch.grazed_on = day, energy += 8;
    }
};

struct Fox final : Animal {
    using Animal::Animal;
    bool is_fox() const override { return true; }
    unique_ptr<Animal> offspring() const override { return make_unique<Fox>(x, y, energy); }

    void feed(Patch &patch, int64_t) override {
        for (Animal *other : patch.visitors)
            if (!other->is_fox() && other->energy > 0) return void((other->energy = 0, energy += 6));
    }
};

struct Meadow {
    Dice dice;
    int64_t day = 0;
    vector<vector<Patch>> grid;
    vector<unique_ptr<Animal>> animals;

    void pass_day() {
        day++;
        for (auto &animal : animals) grid[animal->y][animal->x].visitors.clear();
        for (auto &animal : animals) animal->wander(dice), grid[animal->y][animal->x].visitors.push_back(animal.get());
        vector<unique_ptr<Animal>> born;
        for (auto &animal : animals) {
            if (animal->energy <= 0) continue;
            animal->feed(grid[animal->y][animal->x], day);
            if (--animal->energy > 20 && dice.roll(4) == 0) animal->energy /= 2, born.push_back(animal->offspring());
        }
        for (auto &animal : animals)
            if (animal->energy <= 0) grid[animal->y][animal->x].visitors.clear();
        animals.erase(std::remove_if(animals.begin(), animals.end(), [](auto &animal) { return animal->energy <= 0; }), animals.end());
        std::move(born.begin(), born.end(), std::back_inserter(animals));
    }
};

} // namespace meadow

namespace interpreter {

struct Scope {
    vector<double> values;
};

struct Expression {
    virtual ~Expression() = default;
    virtual double evaluate(Scope &scope) const = 0;
};

using Tree = unique_ptr<Expression>;

struct Number final : Expression {
    double value;
    explicit Number(double value) : value(value) {}
    double evaluate(Scope &) const override { return value; }
};

struct Variable final : Expression {
    size_t slot;
    explicit Variable(size_t slot) : slot(slot) {}
    double evaluate(Scope &scope) const override { return scope.values[slot]; }
};

struct Assign final : Expression {
    size_t slot;
    Tree value;
    Assign(size_t slot, Tree value) : slot(slot), value(std::move(value)) {}
    double evaluate(Scope &scope) const override { return scope.values[slot] = value->evaluate(scope); }
};

struct Binary : Expression {
    Tree left, right;
    Binary(Tree left, Tree right) : left(std::move(left)), right(std::move(right)) {}
};

template <typename Operation> struct Arithmetic final : Binary {
    using Binary::Binary;

    double evaluate(Scope &scope) const override {
        double first = left->evaluate(scope);
        return Operation()(first, right->evaluate(scope));
    }
};

struct While final : Binary {
    using Binary::Binary;

    double evaluate(Scope &scope) const override {
        while (left->evaluate(scope)) right->evaluate(scope);
        return 0;
    }
};

struct If final : Binary {
    Tree test;
    If(Tree left, Tree right, Tree test) : Binary(std::move(left), std::move(right)), test(std::move(test)) {}
    double evaluate(Scope &scope) const override { return (test->evaluate(scope) ? left : right)->evaluate(scope); }
};

struct Block final : Expression {
    vector<Tree> steps;
    Block(Tree first, Tree second) { steps.push_back(std::move(first)), steps.push_back(std::move(second)); }

    double evaluate(Scope &scope) const override {
        double result = 0;
        for (auto &step : steps) result = step->evaluate(scope);
        return result;
    }
};

struct Call final : Expression {
    const Expression &body;
    vector<Tree> arguments;
    Call(const Expression &body, Tree argument) : body(body) { arguments.push_back(std::move(argument)); }

    double evaluate(Scope &scope) const override {
        Scope inner;
        inner.values.reserve(arguments.size());
        for (auto &each : arguments) inner.values.push_back(each->evaluate(scope));
        return body.evaluate(inner);
    }
};

Tree number(double value) { return make_unique<Number>(value); }
Tree variable(size_t slot) { return make_unique<Variable>(slot); }
template <typename Operation> Tree apply(Tree left, Tree right) { return make_unique<Arithmetic<Operation>>(std::move(left), std::move(right)); }

Tree fibonacci() {
    auto body = make_unique<If>(variable(0), nullptr, apply<std::less<>>(variable(0), number(2)));
    auto earlier = [&](double by) { return make_unique<Call>(*body, apply<std::minus<>>(variable(0), number(by))); };
    body->right = apply<std::plus<>>(earlier(1), earlier(2));
    return body;
}

Tree series(const Expression &function) {
    Tree term = apply<std::divides<>>(make_unique<Call>(function, number(12)), apply<std::multiplies<>>(variable(1), variable(1)));
    Tree turn = make_unique<Block>(make_unique<Assign>(1, apply<std::plus<>>(variable(1), number(1))),
                                   make_unique<Assign>(2, apply<std::plus<>>(variable(2), std::move(term))));
    return make_unique<Block>(make_unique<While>(apply<std::less<>>(variable(1), variable(0)), std::move(turn)), variable(2));
}

} // namespace interpreter

struct Link {
    int64_t value;
    unique_ptr<Link> next;
};

} // namespace

extern "C" double simulate_galaxy(int64_t stars) {
    galaxy::Sky sky;
    Dice dice;
    sky.add_galaxy(dice, stars / 2, -1.6, -0.55, 0.45);
    sky.add_galaxy(dice, stars / 2, 1.6, 0.55, -0.45);
    for (int i = 0; i < 10; i++) sky.step(0.01);
    double energy = 0;
    for (auto &body : sky.bodies) energy += body->mass * (body->vx * body->vx + body->vy * body->vy) / 2;
    return energy;
}

extern "C" double simulate_factory(int64_t orders) {
    using namespace factory;
    Factory works;
    for (int i = 0; i < MACHINES; i++) {
        works.machines.push_back(make_unique<Machine>(0.8 + 0.4 * works.dice.fraction()));
        works.after(30, make_unique<Breakdown>(*works.machines.back()));
    }
    works.after(1, make_unique<Arrival>());
    while (works.shipped < orders) {
        std::pop_heap(works.agenda.begin(), works.agenda.end());
        Entry next = std::move(works.agenda.back());
        works.agenda.pop_back();
        works.now = next.time;
        next.event->happen(works);
    }
    return works.total_wait / works.shipped;
}

extern "C" double simulate_meadow(int64_t days) {
    using namespace meadow;
    Meadow field;
    field.grid.resize(SIDE);
    for (auto &row : field.grid)
        for (int i = 0; i < SIDE; i++) row.push_back({-field.dice.roll(RIPE), {}});
    for (int i = 0; i < 4000; i++) {
        int64_t x = field.dice.roll(SIDE), y = field.dice.roll(SIDE);
        if (i % 10 == 0) field.animals.push_back(make_unique<Fox>(x, y, 15));
        else field.animals.push_back(make_unique<Rabbit>(x, y, 10));
    }
    int64_t foxes = 0, everyone = 0;
    for (int64_t i = 0; i < days; i++) {
        field.pass_day();
        foxes += std::count_if(field.animals.begin(), field.animals.end(), [](auto &animal) { return animal->is_fox(); });
        everyone += field.animals.size();
    }
    return double(foxes) / everyone;
}

extern "C" double simulate_interpreter(int64_t terms) {
    interpreter::Tree function = interpreter::fibonacci();
    interpreter::Scope scope{{double(terms), 0, 0}};
    return interpreter::series(*function)->evaluate(scope);
}

// Each new link replaces one of `kept` older ones.
extern "C" int64_t make_and_drop(int64_t count, int64_t kept) {
    vector<unique_ptr<Link>> links(kept);
    for (int64_t i = 0; i < count; i++) links[i & (kept - 1)] = make_unique<Link>(Link{i, nullptr});
    return links[0]->value;
}

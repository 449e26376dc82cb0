// examples/raytracer.py in C++: the same design, the same scene and the same pixels.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

namespace {
constexpr double NEAR = 1e-6, INF = INFINITY;

struct Vec {
    double x = 0, y = 0, z = 0;
    Vec operator+(const Vec &o) const { return {x + o.x, y + o.y, z + o.z}; }
    Vec operator-(const Vec &o) const { return {x - o.x, y - o.y, z - o.z}; }
    Vec operator*(double f) const { return {x * f, y * f, z * f}; }
    Vec tinted(const Vec &o) const { return {x * o.x, y * o.y, z * o.z}; }
    double dot(const Vec &o) const { return x * o.x + y * o.y + z * o.z; }
    Vec unit() const { return *this * (1 / std::sqrt(dot(*this))); }
    Vec reflected(const Vec &n) const { return *this - n * (2 * dot(n)); }
};

struct Random {
    uint64_t seed;
    double random() {
        uint64_t z = seed += 0x9E3779B97F4A7C15;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
        z = (z ^ z >> 27) * 0x94D049BB133111EB;
        return ((z ^ z >> 31) >> 11) * 0x1p-53;
    }
    Vec direction() {
        for (;;) {
            Vec p{-1 + 2 * random(), -1 + 2 * random(), -1 + 2 * random()};
            if (NEAR < p.dot(p) && p.dot(p) <= 1) return p.unit();
        }
    }
};

struct Ray { Vec origin, direction, colour; };

struct Material {
    Vec colour;
    explicit Material(Vec colour) : colour(colour) {}
    virtual ~Material() = default;
    virtual bool scatter(Ray &ray, const Vec &normal, Random &random) const = 0;
};

struct Matte : Material {
    using Material::Material;
    bool scatter(Ray &ray, const Vec &normal, Random &random) const override {
        ray.direction = (normal * (1 + NEAR) + random.direction()).unit();
        ray.colour = ray.colour.tinted(colour);
        return true;
    }
};

struct Tiles final : Matte {
    using Matte::Matte;
    bool scatter(Ray &ray, const Vec &normal, Random &random) const override {
        if (((int64_t)std::floor(ray.origin.x) + (int64_t)std::floor(ray.origin.z)) & 1)
            ray.colour = ray.colour * 0.3;
        return Matte::scatter(ray, normal, random);
    }
};

struct Metal final : Material {
    double roughness;
    Metal(Vec colour, double roughness) : Material(colour), roughness(roughness) {}
    bool scatter(Ray &ray, const Vec &normal, Random &random) const override {
        Vec blur = random.direction() * roughness;
        ray.direction = (ray.direction.reflected(normal) + blur).unit();
        ray.colour = ray.colour.tinted(colour);
        return true;
    }
};

struct Glass final : Material {
    using Material::Material;
    double index = 1.5;
    bool scatter(Ray &ray, const Vec &normal, Random &random) const override {
        bool entering = ray.direction.dot(normal) < 0;
        Vec facing = normal * (entering ? 1 : -1);
        double ratio = entering ? 1 / index : index, cosine = -ray.direction.dot(facing);
        double through = 1 - ratio * ratio * (1 - cosine * cosine);
        double grazing = (1 - cosine) * (1 - cosine);
        if (through < 0 || random.random() < 0.04 + 0.96 * grazing * grazing * (1 - cosine)) {
            ray.direction = ray.direction.reflected(facing);
        } else {
            ray.direction = ray.direction * ratio + facing * (ratio * cosine - std::sqrt(through));
            ray.colour = ray.colour.tinted(colour);
        }
        return true;
    }
};

struct Lamp final : Material {
    using Material::Material;
    bool scatter(Ray &ray, const Vec &, Random &) const override {
        ray.colour = ray.colour.tinted(colour);
        return false;
    }
};

struct Shape {
    std::unique_ptr<Material> material;
    Vec centre;
    double size;
    explicit Shape(Material *material, Vec centre = {}, double size = 0)
        : material(material), centre(centre), size(size) {}
    virtual ~Shape() = default;
    virtual double distance(const Ray &ray) const = 0;
    virtual Vec normal(const Vec &point) const = 0;
};

struct Sphere final : Shape {
    using Shape::Shape;
    double distance(const Ray &ray) const override {
        Vec offset = centre - ray.origin;
        double middle = offset.dot(ray.direction);
        double squared = middle * middle - offset.dot(offset) + size * size;
        if (squared < 0) return INF;
        double half = std::sqrt(squared);
        double nearest = middle - half > NEAR ? middle - half : middle + half;
        return nearest > NEAR ? nearest : INF;
    }
    Vec normal(const Vec &point) const override { return (point - centre).unit(); }
};

struct Ground final : Shape {
    using Shape::Shape;
    double distance(const Ray &ray) const override {
        return ray.direction.y > -1e-3 || ray.origin.y < NEAR ? INF : -ray.origin.y / ray.direction.y;
    }
    Vec normal(const Vec &) const override { return {0, 1, 0}; }
};

struct Cube final : Shape {
    using Shape::Shape;
    std::pair<double, double> slab(double offset, double direction) const {
        double speed = 1 / (direction ? direction : NEAR);
        return {offset * speed - std::abs(size * speed), offset * speed + std::abs(size * speed)};
    }
    double distance(const Ray &ray) const override {
        Vec offset = centre - ray.origin;
        auto [x_in, x_out] = slab(offset.x, ray.direction.x);
        auto [y_in, y_out] = slab(offset.y, ray.direction.y);
        auto [z_in, z_out] = slab(offset.z, ray.direction.z);
        double enters = std::max(std::max(x_in, y_in), z_in);
        return NEAR < enters && enters < std::min(std::min(x_out, y_out), z_out) ? enters : INF;
    }
    Vec normal(const Vec &point) const override {
        Vec out = (point - centre) * ((1 + NEAR) / size);
        return Vec{(double)(int64_t)out.x, (double)(int64_t)out.y, (double)(int64_t)out.z}.unit();
    }
};

Vec trace(const std::vector<std::unique_ptr<Shape>> &shapes, Ray &ray, Random &random) {
    for (int bounce = 0; bounce < 12; bounce++) {
        double nearest = INF;
        const Shape *hit = nullptr;
        for (const auto &shape : shapes) {
            double distance = shape->distance(ray);
            if (distance < nearest) nearest = distance, hit = shape.get();
        }
        if (!hit)
            return ray.colour.tinted(Vec{1.0, 0.62, 0.42} +
                                     Vec{-1.5, -0.45, 0.75} * std::min(ray.direction.y, 0.55));
        ray.origin = ray.origin + ray.direction * nearest;
        if (!hit->material->scatter(ray, hit->normal(ray.origin), random)) return ray.colour;
    }
    return {};
}
} // namespace

extern "C" void render(uint8_t *pixels, int64_t width, int64_t height, int64_t samples) {
    std::vector<std::unique_ptr<Shape>> shapes;
    shapes.emplace_back(new Ground(new Tiles({0.8, 0.8, 0.8})));
    shapes.emplace_back(new Sphere(new Glass({0.97, 1, 0.99}), {0, 1, 0.8}, 1));
    shapes.emplace_back(new Sphere(new Metal({0.95, 0.95, 0.95}, 0), {-2.3, 1.2, -1}, 1.2));
    shapes.emplace_back(new Sphere(new Metal({1, 0.72, 0.3}, 0.25), {1.7, 0.45, 2.6}, 0.45));
    shapes.emplace_back(new Sphere(new Matte({0.8, 0.08, 0.1}), {-1.5, 0.4, 2.7}, 0.4));
    shapes.emplace_back(new Sphere(new Lamp({5, 3.6, 2}), {2.6, 1.95, -0.6}, 0.35));
    shapes.emplace_back(new Cube(new Matte({0.1, 0.35, 0.75}), {2.6, 0.8, -0.6}, 0.8));
    shapes.emplace_back(new Cube(new Metal({0.4, 0.85, 0.6}, 0.05), {-0.45, 0.25, 3.4}, 0.25));
    for (int64_t index = 0; index < width * height; index++) {
        int64_t row = index / width, column = index % width;
        Random random{(uint64_t)index};
        Vec light;
        for (int64_t sample = 0; sample < samples; sample++) {
            double across = (column + random.random() - width / 2.0) / width;
            double up = (height * 0.3 - row - random.random()) / width;
            Ray ray{{0.6, 2.1, 9}, Vec{across - 0.06, up, -1}.unit(), {1, 1, 1}};
            light = light + trace(shapes, ray, random);
        }
        light = light * (1.0 / samples);
        for (double channel : {light.x, light.y, light.z})
            *pixels++ = (uint8_t)(255 * std::sqrt(std::min(channel, 1.0)));
    }
}

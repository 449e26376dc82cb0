#include "geometry.hpp"

#include <cmath>
#include <memory>
#include <sstream>
#include <typeinfo>

static int alive;

class Circle final : public geo::Shape {
    double radius;

  public:
    explicit Circle(double radius) : radius(radius) { alive++; }
    ~Circle() override { alive--; }
    double area() const override { return M_PI * radius * radius; }
    void scale(double factor) override { radius *= factor; }
};

geo::Shape *make_circle(double radius) { return new Circle(radius); }

const char *consume(geo::Shape *shape) {
    static std::string text;
    std::unique_ptr<geo::Shape> owned(shape);
    std::ostringstream report;
    shape->scale(2);
    report << typeid(*shape).name() << " of area " << shape->area();
    if (auto *polygon = dynamic_cast<geo::Polygon *>(shape)) report << ", " << polygon->corners() << " corners";
    if (dynamic_cast<Circle *>(shape)) report << ", round";
    return (text = report.str()).c_str();
}

int circles_alive() { return alive; }

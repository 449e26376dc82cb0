// A small C++ library with an abstract class.
#pragma once

namespace geo {

class Shape {
  public:
    virtual ~Shape() = default;
    virtual double area() const = 0;
    virtual void scale(double factor) = 0;
};

class Polygon : public Shape {
  public:
    virtual int corners() const = 0;
};

} // namespace geo

extern "C" {
geo::Shape *make_circle(double radius);

// Takes the shape: doubles it, reports on it and deletes it.
const char *consume(geo::Shape *shape);

int circles_alive();
}

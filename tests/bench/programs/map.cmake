set(libraries Tenon::hal)

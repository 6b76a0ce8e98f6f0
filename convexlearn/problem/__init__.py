"""The one shape of every problem, minimise Σⱼ fⱼ(Aⱼw + shiftⱼ), and its linear algebra."""

module guest

go 1.24

require rowferry v0.0.0

replace rowferry => ./sdk

module guest

go 1.27

require rowferry v0.0.0

replace rowferry => ./sdk

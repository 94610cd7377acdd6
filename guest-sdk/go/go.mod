module rowferry

go 1.24

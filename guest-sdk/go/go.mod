module rowferry

go 1.27

# docker build --tag ocl .                                    for the CPU
# docker build --tag ocl:cuda --build-arg TORCH=cuda .        for NVIDIA GPUs, with CUDA 13
# docker build --tag ocl:cuda12 --build-arg TORCH=cuda12 .    for a V100, or a driver before 580
FROM debian:12-slim

ARG TORCH=cpu
COPY . /usr/src/ocl
RUN sh /usr/src/ocl/containers/install.sh "$TORCH"

ENV LANG=C.UTF-8 PYTHONNOUSERSITE=1
LABEL org.opencontainers.image.title=ocl org.opencontainers.image.licenses=MIT
ENTRYPOINT ["ocl"]
CMD ["--help"]
